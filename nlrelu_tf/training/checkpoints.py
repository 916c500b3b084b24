"""The state of an unfinished run, or the weights of a finished one, in one file."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nlrelu_tf.files import replacing

Lists = dict[str, list[np.ndarray]]


def save_arrays(path: Path, lists: Mapping[str, Sequence[Any]], facts: Any = None) -> None:
    """Stores named lists of arrays, and anything that JSON can hold."""
    arrays: dict[str, Any] = {f"{name}.{n}": array for name, items in lists.items() for n, array in enumerate(items)}
    contents = {"lengths": {name: len(items) for name, items in lists.items()}, "facts": facts}
    with replacing(path) as file:
        np.savez(file, contents=np.array(json.dumps(contents)), **arrays)


def load_arrays(path: Path) -> tuple[Lists, Any] | None:
    """What `save_arrays` was given, or None if the file is missing or fails its checksums."""

    def read(archive: Any) -> tuple[Lists, Any]:
        contents = _contents(archive)
        lists = {name: [archive[f"{name}.{n}"] for n in range(size)] for name, size in contents["lengths"].items()}
        return lists, contents["facts"]

    return _load(path, read)


def load_facts(path: Path) -> Any:
    """The same, without reading the arrays."""
    return _load(path, lambda archive: _contents(archive)["facts"])


def _contents(archive: Any) -> Any:
    return json.loads(archive["contents"].item())


def _load(path: Path, read: Callable[[Any], Any]) -> Any:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            return read(archive)
    except Exception:  # Damage can surface as almost any error from zipfile or NumPy.
        return None
