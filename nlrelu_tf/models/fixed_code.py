"""Spots the rectifiers that a layer's own code calls, which can be reported but not replaced."""

import inspect
import sys
import types
from typing import Any

import keras

from nlrelu_tf.activations.kinds import ALIASES, RECTIFIERS
from nlrelu_tf.models.inspection import is_stock

_LIBRARIES = {"keras", "tensorflow", "jax", "torch", "numpy", "nlrelu_tf", *sys.stdlib_module_names} - {"__main__"}


def rectifiers_in_code(layer: Any) -> list[str]:
    """The kinds named by a custom layer's `call` or a Lambda's function, or by the helpers that those name."""
    if type(layer) in (keras.layers.Lambda, keras.layers.Activation):
        pending = [getattr(layer, "function", None) or layer.activation]
    elif isinstance(layer, keras.Layer):
        pending = [getattr(layer, "activation", None), *([] if is_stock(layer) else [type(layer).call])]
    else:
        return []
    names: set[str] = set()
    seen = set()
    while pending:
        function = inspect.unwrap(pending.pop())
        function = getattr(function, "python_function", function)
        if not inspect.isfunction(function) or function in seen:
            continue
        seen.add(function)
        if str(function.__module__).partition(".")[0] in _LIBRARIES:
            continue
        # An attribute of the layer is no function of a library, even if it is called `relu`.
        own = _names_in(function.__code__) - {*vars(layer), *vars(layer).get("_modules", ())}
        names |= own
        pending += [inspect.getattr_static(layer, name, None) or function.__globals__.get(name) for name in own]
    kinds = {ALIASES.get(name, name) for name in names}
    return [kind for kind in RECTIFIERS if kind in kinds]


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    texts = code.co_consts if {"Activation", "activations"} & set(code.co_names) else ()
    return {*code.co_names, *(text for text in texts if isinstance(text, str))}.union(*inner)
