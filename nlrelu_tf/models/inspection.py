"""Looks inside Keras models."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import keras

from nlrelu_tf.errors import InputError

# The attribute names, indices and keys that lead from a layer to something inside it.
Address = tuple[str | int, ...]

_MISSING = object()
_BOOKKEEPING = re.compile(r"_self_|_compile|_(in|out)bound_|_(functional|operations|nodes|modules|layers)|.*_function$")


def all_layers(root: keras.Layer) -> list[keras.Layer]:
    """`root` and every layer inside it, each once, parents first."""
    return root._flatten_layers()


@contextmanager
def overriding(attribute: str, values: dict[Any, Any]) -> Iterator[None]:
    """Gives layers another value of an attribute, such as `call`, for a while and behind Keras's back."""
    before = {layer: vars(layer).get(attribute, _MISSING) for layer in values}
    for layer, value in values.items():
        vars(layer)[attribute] = value
    try:
        yield
    finally:
        for layer, earlier in before.items():
            del vars(layer)[attribute]
            if earlier is not _MISSING:
                vars(layer)[attribute] = earlier


def usable_names(model: keras.Model) -> AbstractContextManager[None]:
    """Keras allows names, such as "my model", that a TensorFlow graph refuses. Here those layers have another."""
    usable = re.compile(r"[A-Za-z0-9.][\w.>-]*", re.ASCII)
    return overriding("name", {layer: "layer" for layer in all_layers(model) if not usable.fullmatch(layer.name)})


def call_in_graph(model: keras.Model, inputs: Any, training: bool = False) -> list[Any]:
    """The model's outputs, whatever its layers are called."""
    with usable_names(model):
        return keras.tree.flatten(model(inputs, training=training))


def model_inputs(model: keras.Model) -> Any:
    """Symbolic inputs like those that the model was built for, or None if it doesn't say."""
    if is_graph(model) and getattr(model, "inputs", None):
        tensors = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
        return keras.tree.map_structure(lambda x: keras.KerasTensor(x.shape, x.dtype, sparse=x.sparse), tensors)
    shapes = (model.get_build_config() or {}).get("input_shape")
    return None if shapes is None else keras.tree.map_shape_structure(keras.KerasTensor, shapes)


def example_shape(model: keras.Model) -> tuple[int | None, ...]:
    """The shape of one example of the model's first input."""
    inputs = model_inputs(model)
    if inputs is None:
        raise InputError(f"Model {model.name!r} has no input shape yet. Start it with keras.Input(shape), or call it.")
    return tuple(keras.tree.flatten(inputs)[0].shape[1:])


def has_call(model: keras.Model) -> bool:
    """A model with its own `train_step`, such as a GAN, may have no `call`."""
    return type(model).call is not keras.Model.call


def is_stock(item: Any) -> bool:
    """Whether a layer, class or function comes with Keras or with this package."""
    return str(getattr(item, "__module__", "")).partition(".")[0] in ("keras", "nlrelu_tf")


def is_graph(layer: Any) -> bool:
    return isinstance(layer, keras.Model) and isinstance(layer, keras.Sequential | keras.Function)


def steps_of(model: keras.Model) -> list[Any]:
    """A graph's layers and bare operations, in order."""
    return model.layers if isinstance(model, keras.Sequential) else model.operations


def members(layer: keras.Layer) -> Iterator[tuple[Address, Any]]:
    """What a layer holds, directly or in lists and dictionaries, apart from Keras's own records."""

    def walk(address: Address, value: Any) -> Iterator[tuple[Address, Any]]:
        if isinstance(value, dict | list | tuple):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if isinstance(key, str | int):
                    yield from walk((*address, key), item)
        else:
            yield address, value

    if is_graph(layer):
        yield from walk(("layers" if isinstance(layer, keras.Sequential) else "operations",), steps_of(layer))
    # PyTorch keeps the attributes that are layers apart.
    for name, value in {**vars(layer).get("_modules", {}), **vars(layer)}.items():
        is_own = name.startswith("_") or name.removesuffix("_function") in ("train", "test", "predict")
        if not (is_own and _BOOKKEEPING.match(name)) and not hasattr(keras.Layer, name):
            yield from walk((name,), value)
    yield from walk(("_layers",), layer._layers)


def addresses(root: keras.Layer) -> dict[Any, Address]:
    """Where each layer and bare operation inside `root` is first found, parents first."""
    found: dict[Any, Address] = {}

    def visit(item: Any, address: Address) -> None:
        found[item] = address
        for steps, member in members(item) if isinstance(item, keras.Layer) else ():
            if isinstance(member, keras.Operation) and member not in found:
                visit(member, (*address, *steps))

    visit(root, ())
    return found


def follow(root: Any, address: Address) -> list[Any]:
    """`root`, then each object on the way to an address."""
    trail = [root]
    for step in address:
        is_container = isinstance(trail[-1], dict | list | tuple)
        trail.append(trail[-1][step] if is_container else getattr(trail[-1], str(step)))
    return trail


def with_item(holder: Any, address: Address, value: Any) -> Any:
    """A copy of nested lists, tuples and dictionaries, with `value` at an address."""
    if not address:
        return value
    items: Any = dict(holder) if isinstance(holder, dict) else list(holder)
    items[address[0]] = with_item(items[address[0]], address[1:], value)
    if isinstance(holder, tuple):
        return holder._make(items) if hasattr(holder, "_make") else tuple(items)
    return items


def refresh_state(model: keras.Model) -> None:
    """Layers such as Normalization compute from a copy of their weights, which assigning doesn't update."""
    for layer in all_layers(model):
        if hasattr(layer, "finalize_state") and layer.weights:
            layer.finalize_state()
