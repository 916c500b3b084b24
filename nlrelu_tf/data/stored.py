"""Data sets in the cache: decoded once, and then only mapped. They are raw arrays and a JSON manifest."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from nlrelu_tf.data.cache import ADVICE, MANIFEST, CacheFolder
from nlrelu_tf.data.dataset import ARRAY_FIELDS, Dataset, map_arrays, restore
from nlrelu_tf.data.nests import Nest, leaves
from nlrelu_tf.data.storage import Location, collect, pieces
from nlrelu_tf.errors import InputError
from nlrelu_tf.files import write_text

# Raise this with any change to how a source is decoded, split or stored.
CACHE_VERSION = 1


def load_once(source: Any, version: Iterable[Any], decode: Callable[[CacheFolder], Dataset]) -> Dataset:
    """The data set that `decode` makes in the folder that it is given, or the one that it made before.

    Args:
        source: Says which data this is, through its `repr`.
        version: All that would make the result another, likewise.
    """
    folder = CacheFolder(_digest([source]), _digest([CACHE_VERSION, *version]))
    try:
        # A second process waits here, and then finds the work done.
        with FileLock(folder.path / "decode.lock"):
            with suppress(OSError, ValueError, KeyError, TypeError):
                return _read(folder)
            (folder.path / MANIFEST).unlink(missing_ok=True)
            _remove_arrays(folder)
            kept: set[str] = set()
            try:
                kept = _write(decode(folder), folder)
            finally:
                _remove_arrays(folder, but=kept)
            return _read(folder)
    except OSError as error:
        raise InputError(f"The data can't be cached in {folder.path.parent}: {error}. {ADVICE}.") from error


def file_stamp(path: str | bytes | Path) -> tuple[Any, ...]:
    """What changes with a file. The time of its last change of status catches a copy that kept the old date."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return (path,)
    return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _digest(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(f"{part!a}\n".encode())
    return digest.hexdigest()[:24]


def _remove_arrays(folder: CacheFolder, but: set[str] | None = None) -> None:
    for path in folder.path.glob("*.bin"):
        if path.name not in (but or ()):
            with suppress(OSError):
                path.unlink()


def _write(dataset: Dataset, folder: CacheFolder) -> set[str]:
    """Returns the names of the files that hold the arrays."""

    def locate(array: np.ndarray) -> Location | None:
        location = Location.of(array)
        if location and Path(location.path).parent.samefile(folder.path):
            return location
        return Location.of(collect(pieces(array), array.shape, array.dtype, dataset.name, folder))

    state: dict[str, Any] = {"fingerprint": dataset.fingerprint, "has_raw_pixels": dataset.has_raw_pixels}
    state |= {name: value for name, value in vars(dataset).items() if not name.startswith("_")}
    state = map_arrays(lambda array: locate(array), state)
    arrays = {name: state.pop(name) for name in ARRAY_FIELDS}
    paths = {Path(location.path) for location in leaves(arrays)}
    # The manifest vouches for the arrays, so they must reach the disk first.
    for path in paths:
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    write_text(folder.path / MANIFEST, json.dumps({"fields": state, "arrays": _encode(arrays)}))
    return {path.name for path in paths}


def _read(folder: CacheFolder) -> Dataset:
    manifest = json.loads((folder.path / MANIFEST).read_bytes())
    state = {name: tuple(value) if isinstance(value, list) else value for name, value in manifest["fields"].items()}
    state |= _decode(manifest["arrays"])
    dataset = restore(map_arrays(lambda at: replace(at, path=str(folder.path / at.path)).open(folder), state))
    # Its date says when the data was last used.
    os.utime(folder.path / MANIFEST)
    return dataset


def _encode(nest: Nest) -> Any:
    if isinstance(nest, Location):
        return {"array": [Path(nest.path).name, nest.dtype, nest.shape, nest.offset]}
    if isinstance(nest, dict):
        return {"dict": [[key, _encode(part)] for key, part in nest.items()]}
    return None if nest is None else {"tuple": list(map(_encode, nest))}


def _decode(stored: Any) -> Nest:
    if stored is None:
        return None
    if "array" in stored:
        name, dtype, shape, offset = stored["array"]
        return Location(name, dtype, tuple(shape), offset)
    if "dict" in stored:
        return {key: _decode(part) for key, part in stored["dict"]}
    return tuple(map(_decode, stored["tuple"]))
