"""Looks inside Keras models."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from nlrelu_tf.errors import InputError

Path = tuple[str | int, ...]


def all_layers(root: keras.Layer) -> list[keras.Layer]:
    """`root` and every layer inside it, each once, parents first."""
    return root._flatten_layers()


@contextmanager
def overriding(attribute: str, values: dict[keras.Layer, Any]) -> Iterator[None]:
    """Gives layers another value of an attribute, such as `call`, for a while and behind Keras's back."""
    before = {layer: vars(layer).get(attribute) for layer in values}
    for layer, value in values.items():
        vars(layer)[attribute] = value
    try:
        yield
    finally:
        for layer, earlier in before.items():
            del vars(layer)[attribute]
            if earlier is not None:
                vars(layer)[attribute] = earlier


def call_in_graph(model: keras.Model, inputs: Any, training: bool = False) -> list[tf.Tensor]:
    """The model's outputs. Keras allows names, such as "my model", that a TensorFlow graph refuses."""
    unusable = {
        layer: "layer" for layer in all_layers(model) if not re.fullmatch(r"[A-Za-z0-9.][\w.>-]*", layer.name, re.ASCII)
    }
    with overriding("name", unusable):
        return keras.tree.flatten(model(inputs, training=training))


def trace(model: keras.Model) -> Any:
    """The model's graph in inference mode. Tracing also builds layers that were given as `activation=`."""
    specs = keras.tree.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), model_inputs(model))
    return tf.function(lambda x: call_in_graph(model, x), autograph=False).get_concrete_function(specs)


def model_inputs(model: keras.Model) -> Any:
    return model.inputs[0] if isinstance(model, keras.Sequential) else model.input


def example_shape(model: keras.Model) -> tuple[int | None, ...]:
    """The shape of one example of a graph's first input."""
    require_graph(model)
    return tuple(model.inputs[0].shape[1:])


def require_graph(model: Any) -> None:
    """Refuses a model whose layers can't be seen from outside."""
    if not isinstance(model, keras.Model):
        raise InputError(f"Expected a keras.Model. Received: {type(model).__name__}")
    if not isinstance(model, keras.Sequential | keras.Function):
        raise InputError(
            f"{type(model).__name__} is a subclassed model, whose activations are hidden in its call(). "
            "Write it with keras.Sequential or the functional API."
        )
    if not model.built or not getattr(model, "inputs", None):
        raise InputError(f"Model {model.name!r} has no input shape yet. Start it with keras.Input(shape).")


def is_stock(item: Any) -> bool:
    """Whether a layer, class or function comes with Keras or with this package."""
    return str(getattr(item, "__module__", "")).partition(".")[0] in ("keras", "nlrelu_tf")


def is_graph(layer: Any) -> bool:
    return isinstance(layer, keras.Model) and isinstance(layer, keras.Sequential | keras.Function)


def steps_of(model: keras.Model) -> list[Any]:
    """A graph's layers and bare operations, in order."""
    return model.layers if isinstance(model, keras.Sequential) else model.operations


def variables_by_path(model: keras.Model, skip: Callable[[keras.Layer], bool]) -> dict[Path, keras.Variable]:
    """Each variable under the names of the layers that lead to it, so that two builds of a model can be matched."""
    skipped = {id(variable) for layer in all_layers(model) if skip(layer) for variable in layer.variables}

    def walk(layer: keras.Layer, path: Path) -> Iterator[tuple[Path, keras.Variable]]:
        if is_graph(layer):
            for child in layer.layers:
                yield from walk(child, (*path, child.name))
        else:
            for number, variable in enumerate(v for v in layer.variables if id(v) not in skipped):
                yield (*path, number), variable

    return dict(walk(model, ()))


def refresh_state(model: keras.Model) -> None:
    """Layers such as Normalization compute from a copy of their weights, which assigning doesn't update."""
    for layer in all_layers(model):
        if hasattr(layer, "finalize_state") and layer.weights:
            layer.finalize_state()
