"""The options `replace` and `where`."""

import functools
import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from types import CodeType
from typing import Any

import keras

from nlrelu_tf.activations.kinds import ALIASES, OTHERS, RECTIFIERS, Kind, kind_of
from nlrelu_tf.errors import InputError, fold_name
from nlrelu_tf.models.inspection import is_stock

Where = Callable[[Any], bool] | str | Collection[Any] | None

_KINDS = {fold_name(name): ALIASES.get(name, name) for name in (*RECTIFIERS, *OTHERS, *ALIASES)}


def _listed(option: str, value: Any) -> list[Any]:
    if isinstance(value, str):
        items = [part.strip() for part in value.split(",") if part.strip()]
    else:
        items = list(value) if isinstance(value, Collection) else [value]
    if not items:
        raise InputError(f"{option} is empty. Leave it out for the default.")
    return items


def _core_of(item: Any) -> Any:
    """The function inside an Activation or Lambda layer or a partial, or else the item itself."""
    if type(item) in (keras.layers.Activation, keras.layers.Lambda):
        item = getattr(item, "function", None) or item.activation
    return item.func if isinstance(item, functools.partial) else item


def own_name(item: Any) -> str:
    """What `replace` calls a function or a layer that is of no known kind."""
    item = _core_of(item)
    return str(getattr(item, "__name__", type(item).__name__)).strip("<>")


@dataclass(frozen=True)
class Wanted:
    """The activations to replace: some kinds, and the user's functions and classes."""

    kinds: frozenset[str]
    names: frozenset[str]
    # A copy of a model has copies of its lambdas, with the same code.
    functions: tuple[CodeType, ...]

    @classmethod
    def parse(cls, replace: Any) -> "Wanted":
        kinds: set[str] = set()
        names: set[str] = set()
        functions = []
        for item in _listed("replace", "rectifiers" if replace is None else replace):
            if isinstance(item, str):
                if fold_name(item) == "rectifiers":
                    kinds.update(RECTIFIERS)
                elif fold_name(item) in _KINDS:
                    kinds.add(_KINDS[fold_name(item)])
                # A class of the user's may be called Swish.
                names.add(item.rpartition(":")[2])
            elif not callable(item):
                raise InputError(f"replace takes names, functions and layers' classes. Received: replace={item!r}")
            elif _is_library(item) and not inspect.isclass(item) and (kind := kind_of(item)):
                kinds.add(kind.name)
            elif inspect.isfunction(_core_of(item)):
                functions.append(_core_of(item).__code__)
            else:
                names.add(own_name(item))
        return cls(frozenset(kinds), frozenset(names), tuple(functions))

    def includes(self, item: Any, kind: Kind) -> bool:
        if kind.name in self.kinds:
            return True
        # The name of Keras's `relu` doesn't stand for its capped form too.
        return self.singles_out(item) and not (_is_library(item) and kind.name in _KINDS.values())

    def singles_out(self, item: Any) -> bool:
        """Whether this very function or class was given, or its name."""
        code = getattr(_core_of(item), "__code__", None)
        return own_name(item) in self.names or any(code is function for function in self.functions)

    def unknown_names(self, present: Collection[str]) -> list[str]:
        return sorted(name for name in self.names - set(present) if fold_name(name) not in (*_KINDS, "rectifiers"))


def _is_library(item: Any) -> bool:
    item = _core_of(item)
    return is_stock(item) or str(getattr(item, "__module__", "")).partition(".")[0] in ("tensorflow", "jax", "torch")


def as_predicate(where: Where, operations: Collection[Any]) -> Callable[[Any], bool]:
    """From a function of a layer, layers, or their names."""
    if where is None:
        return lambda layer: True
    if callable(where) and not isinstance(where, keras.Layer):
        return where
    items = _listed("where", where)
    names = {item for item in items if isinstance(item, str)}
    layers = [item for item in items if not isinstance(item, str)]
    unknown = sorted(names - {operation.name for operation in operations})
    unknown += [getattr(layer, "name", layer) for layer in layers if not any(layer is each for each in operations)]
    if unknown:
        raise InputError(f"where names layers that the model doesn't have: {unknown}")
    return lambda layer: layer.name in names or layer in layers
