"""Reads users' classes and functions. Bytecode stands for their source, which a notebook's cell may lack."""

import functools
import hashlib
import inspect
import sys
import types
from typing import Any

import numpy as np
import tensorflow as tf

_LIBRARIES = {"keras", "tensorflow", "nlrelu_tf", "numpy", "scipy", *sys.stdlib_module_names} - {"__main__"}


def names_in(code: types.CodeType) -> set[str]:
    """The globals and attributes that some code mentions."""
    inner = (names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*inner)


def behaviour_of(root: Any) -> Any:
    """Plain values that change whenever the code of a class or function does, or a constant or helper that it uses."""
    seen: set[int] = set()

    def describe(item: Any, names: set[str]) -> Any:
        if isinstance(item, str | int | float | bool | bytes | None):
            return repr(item)
        if isinstance(item, tuple | list):
            return [describe(part, names) for part in item]
        if isinstance(item, frozenset | set):
            return sorted(map(repr, item))
        if isinstance(item, dict):
            return {str(key): describe(part, names) for key, part in item.items()}
        if isinstance(item, np.ndarray | np.generic | tf.Tensor | tf.Variable):
            return hashlib.sha256(np.asarray(item).tobytes()).hexdigest()
        if isinstance(item, types.CodeType):
            return [item.co_code.hex(), item.co_names, describe(item.co_consts, names)]
        if isinstance(item, property | functools.partial):
            return describe(item.fget if isinstance(item, property) else [item.func, item.args, item.keywords], names)
        is_module = inspect.ismodule(item)
        if not is_module and hasattr(item, "__wrapped__"):
            return describe(item.__wrapped__, names)
        home = item.__name__ if is_module else str(getattr(item, "__module__", "builtins"))
        is_settings = isinstance(item, types.SimpleNamespace) or home == "argparse"
        if id(item) in seen or (home.partition(".")[0] in _LIBRARIES and not is_settings):
            return home if is_module else getattr(item, "__qualname__", type(item).__qualname__)
        if inspect.isclass(item):
            seen.add(id(item))
            members = {
                key: value for key, value in vars(item).items() if key in ("__init__", "__call__") or key[:2] != "__"
            }
            return describe([item.__bases__, members], names)
        if inspect.isfunction(item):
            seen.add(id(item))
            names = names_in(item.__code__)
            used = {name: item.__globals__[name] for name in sorted(names) if name in item.__globals__}
            closure = [cell.cell_contents for cell in item.__closure__ or ()]
            return describe([item.__code__, item.__defaults__, item.__kwdefaults__, used, closure], names)
        # A module or an object of the user's, as in `helpers.scale(x)` or `config.gain`: only what the code mentions.
        mentioned = {name: value for name, value in sorted(getattr(item, "__dict__", {}).items()) if name in names}
        return describe([None if is_module else type(item), mentioned], names - mentioned.keys())

    return describe(root, set())
