"""Finds a user's function or class from its name."""

import importlib
import runpy
import sys
from pathlib import Path
from typing import Any

from nlrelu_tf.errors import InputError


def import_object(reference: str) -> Any:
    """From `"module:name"` or `"path/file.py:name"`."""
    module, _, name = reference.rpartition(":")
    # A console script, unlike `python`, doesn't look in the current folder.
    folder = str(Path(module).resolve().parent if module.endswith(".py") else Path.cwd())
    sys.path.insert(0, folder)
    try:
        names = runpy.run_path(module) if module.endswith(".py") else vars(importlib.import_module(module))
    except Exception as error:
        raise InputError(f"Can't import {module}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)
    if name not in names:
        raise InputError(f"{module} has no function or class {name!r}.")
    return names[name]
