"""The state of an unfinished run, in one file."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nlrelu_tf.files import replacing


def save_arrays(path: Path, arrays: Sequence[Any], facts: Any = None) -> None:
    with replacing(path) as file:
        np.savez(file, *arrays, facts=np.array(json.dumps(facts)))


def load_arrays(path: Path) -> tuple[list[np.ndarray], Any] | None:
    """What `save_arrays` was given, or None if the file is missing or fails its checksums."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = [archive[f"arr_{number}"] for number in range(len(archive.files) - 1)]
            return arrays, json.loads(archive["facts"].item())
    except Exception:  # Damage can surface as almost any error from zipfile or NumPy.
        return None
