"""The state of an unfinished run, in one file."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nlrelu_tf.files import replacing


def save_arrays(path: Path, arrays: Sequence[Any], facts: Any = None) -> None:
    with replacing(path) as file:
        np.savez(file, *arrays, facts=np.array(json.dumps(facts)))


def load_arrays(path: Path) -> tuple[list[np.ndarray], Any] | None:
    """What `save_arrays` was given, or None if the file is missing or fails its checksums."""
    return _load(path, lambda archive: ([archive[f"arr_{n}"] for n in range(len(archive) - 1)], _facts(archive)))


def load_facts(path: Path) -> Any:
    """The same, without reading the arrays."""
    return _load(path, _facts)


def _facts(archive: Any) -> Any:
    return json.loads(archive["facts"].item())


def _load(path: Path, read: Callable[[Any], Any]) -> Any:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            return read(archive)
    except Exception:  # Damage can surface as almost any error from zipfile or NumPy.
        return None
