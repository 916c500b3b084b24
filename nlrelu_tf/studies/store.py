"""A study's folder: its plan, and a record for each finished run. docs/format.md describes the files."""

import hashlib
import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import filelock

from nlrelu_tf.errors import InputError
from nlrelu_tf.files import PARTIAL_SUFFIX, write_text
from nlrelu_tf.studies.plan import Plan
from nlrelu_tf.training.spec import RunResult

FORMAT_VERSION = 1
_PLAN, _EARLIER = "study.json", "earlier"
_OUTPUTS = ("runs.csv", "curves.csv", "published_vs_measured.csv", "report.html", "figures", "tables")


class DamagedFileError(InputError):
    pass


class Store:
    """Reads need no lock, since every file appears whole or not at all."""

    def __init__(self, folder: Path):
        self.folder = folder
        # A superseded plan shares the records of the folder that it was in.
        is_earlier = folder.resolve().parent.name == _EARLIER and (folder.resolve().parents[1] / _PLAN).exists()
        self._records = (folder.resolve().parents[1] if is_earlier else folder) / "records"
        self.damaged: dict[str, Path] = {}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Claims the folder for one command. The system drops the claim if the process dies."""
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"out must be a folder, but {self.folder} is a file.")
        foreign = [name for name in _OUTPUTS if (self.folder / name).exists()]
        if foreign and not (self.folder / _PLAN).exists() and not self._records.exists():
            raise InputError(f"{self.folder} isn't a study's folder, and a study would overwrite its {foreign[0]}.")
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.folder / ".lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise InputError(
                f"Another command is running a study in {self.folder}. Wait for it, or use another folder."
            ) from None
        try:
            for name in ("records", "checkpoints", "weights"):
                for leftover in self.folder.glob(f"{name}/*{PARTIAL_SUFFIX}"):
                    leftover.unlink(missing_ok=True)
            yield
        finally:
            (self.folder / ".lock").unlink(missing_ok=True)
            lock.release()

    def read_plan(self) -> Plan:
        if not (self.folder / _PLAN).is_file():
            raise InputError(f"{self.folder} holds no study: it has no {_PLAN}.")
        return Plan(**_read(self.folder / _PLAN))

    def write_plan(self, plan: Plan) -> None:
        _write(self.folder / _PLAN, asdict(plan))

    def set_aside_if_superseded(self, plan: Plan) -> Path | None:
        """Moves the stored plan and its report to `earlier/N` if `plan` would drop any of its finished runs."""
        try:
            old = self.read_plan() if (self.folder / _PLAN).exists() else None
        except DamagedFileError:
            return None
        if old is None:
            return None
        old_keys, new_keys = ({row["key"] for row in each.rows} for each in (old, plan))
        # A Bayesian search plans its trials as it goes, so at first its own earlier ones seem dropped.
        resumed = old.command == plan.command and bool(old_keys & new_keys)
        dropped = any(self._record_path(key).exists() for key in old_keys - new_keys)
        other_items = old.kind != plan.kind or not set(old.details.get("items", ())) <= set(
            plan.details.get("items", ())
        )
        if resumed or not (dropped or other_items):
            return None
        numbers = [int(path.name) for path in self.folder.glob(f"{_EARLIER}/*") if path.name.isdigit()]
        aside = self.folder / _EARLIER / str(max(numbers, default=0) + 1)
        Store(aside).write_plan(old)
        for name in _OUTPUTS:
            if (self.folder / name).exists():
                (self.folder / name).rename(aside / name)
        return aside

    def read_result(self, key: str) -> RunResult | None:
        """None if the run has no record, or a damaged one, which `damaged` then names."""
        path = self._record_path(key)
        try:
            record = _read(path)
            if record["run"]["key"] != key:
                raise DamagedFileError(path)
        except FileNotFoundError:
            return None
        except DamagedFileError:
            self.damaged[key] = path
            return None
        return RunResult(record["status"], record["values"], record["curve"])

    def write_result(self, row: dict[str, Any], result: RunResult) -> None:
        _write(self._record_path(row["key"]), {"run": row, **asdict(result)})
        self.damaged.pop(row["key"], None)
        if result.status != "error":
            self.checkpoint_path(row["key"]).unlink(missing_ok=True)

    def checkpoint_path(self, key: str) -> Path:
        return self.folder.absolute() / "checkpoints" / f"{key}.npz"

    def weights_path(self, key: str) -> Path:
        return self.folder / "weights" / f"{key}.npz"

    def _record_path(self, key: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]+", key):
            raise InputError(f"{self.folder / _PLAN} holds a key that isn't a hash: {key!r}")
        return self._records / f"{key}.json"


def _checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _as_json(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become null."""
    if isinstance(value, dict):
        return {name: _as_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _write(path: Path, content: dict[str, Any]) -> None:
    content = _as_json(content)
    write_text(path, json.dumps({"format": FORMAT_VERSION, "sha256": _checksum(content), "content": content}) + "\n")


def _read(path: Path) -> dict[str, Any]:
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
        raise DamagedFileError(f"{path} is damaged. Run the study's command again: it will reuse every whole record.")
    return envelope["content"]
