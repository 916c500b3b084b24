"""The bytes of a study's files, in this format and in earlier ones. docs/format.md describes them."""

import hashlib
import io
import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nlrelu_tf.errors import InputError
from nlrelu_tf.files import replacing, write_text
from nlrelu_tf.training.result import RunResult

FORMAT_VERSION = 2
_OPENING = re.compile(rb'\{"format": \d+, "sha256": "')
_FORMAT_1_CURVE = ("step", "epoch", "train_loss", "train_accuracy", "val_loss", "val_accuracy")


class DamagedFileError(InputError):
    def __init__(self, path: Path):
        super().__init__(f"{path} is damaged. Run the study's command again: it will reuse every whole record.")
        self.path = path


class StoredExamples(Mapping[str, np.ndarray]):
    """A run's per-example arrays, which stay on disk until one is asked for."""

    def __init__(self, path: Path, splits: list[str]):
        self._path, self._splits = path.absolute(), splits

    def __getitem__(self, split: str) -> np.ndarray:
        with np.load(self._path, allow_pickle=False) as arrays:
            return arrays[split]

    def __contains__(self, split: object) -> bool:
        return split in self._splits

    def __iter__(self) -> Iterator[str]:
        return iter(self._splits)

    def __len__(self) -> int:
        return len(self._splits)


def is_ours(path: Path) -> bool:
    """Whether a file begins as those of `write_json` do, whole or not."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_OPENING.match(file.read(64)))


def as_json(value: Any) -> Any:
    """Plain Python values. JSON has no NaN or infinity, so those become null."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: as_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(path: Path, content: dict[str, Any]) -> None:
    content = as_json(content)
    write_text(path, json.dumps({"format": FORMAT_VERSION, "sha256": _checksum(content), "content": content}) + "\n")


def read_json(path: Path) -> tuple[int, dict[str, Any]]:
    """The file's format and its content."""
    try:
        envelope = json.loads(path.read_bytes())
        newer = envelope["format"] > FORMAT_VERSION
        intact = newer or envelope["sha256"] == _checksum(envelope["content"])
    except (ValueError, KeyError, TypeError):
        newer = intact = False
    if newer:
        raise InputError(
            f"{path} has format {envelope['format']}, from a later version of nlrelu-tf. Upgrade to open it."
        )
    if not intact:
        raise DamagedFileError(path)
    return envelope["format"], envelope["content"]


def write_record(path: Path, row: dict[str, Any], result: RunResult) -> None:
    """Writes the arrays first, so that a record never names a file that isn't there yet."""
    examples = None
    if result.examples:
        buffer = io.BytesIO()
        arrays: dict[str, Any] = {split: np.asarray(values, np.float32) for split, values in result.examples.items()}
        np.savez_compressed(buffer, **arrays)
        with replacing(path.with_suffix(".npz")) as file:
            file.write(buffer.getvalue())
        examples = {"splits": list(arrays), "sha256": hashlib.sha256(buffer.getvalue()).hexdigest()}
    # float32 has no more digits than these, and curves are most of a record.
    curve = {
        name: values if name == "step" else [float(f"{value:.6g}") for value in np.asarray(values, float)]
        for name, values in result.curve.items()
    }
    record = {"run": row, "status": result.status, "values": result.values, "curve": curve, "examples": examples}
    write_json(path, record)


def read_record(path: Path) -> RunResult:
    version, record = read_json(path)
    if version == 1:
        record = _record_from_format_1(record)
    if record["run"]["key"] != path.stem:
        raise DamagedFileError(path)
    if not record["examples"]:
        return RunResult(record["status"], record["values"], record["curve"])
    # Checking the sum now, though the arrays may never be decoded, lets a command train a damaged run again.
    arrays = path.with_suffix(".npz")
    if not arrays.is_file() or hashlib.sha256(arrays.read_bytes()).hexdigest() != record["examples"]["sha256"]:
        raise DamagedFileError(arrays)
    examples = StoredExamples(arrays, record["examples"]["splits"])
    return RunResult(record["status"], record["values"], record["curve"], examples)


def _record_from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    curve = {name: [point[index] for point in record["curve"]] for index, name in enumerate(_FORMAT_1_CURVE)}
    return {**record, "curve": curve, "examples": None}


def _checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
