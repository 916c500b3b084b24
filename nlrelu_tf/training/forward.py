"""Reads off a model's traced forward pass what its owner didn't state."""

from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.errors import InputError
from nlrelu_tf.models.inspection import all_layers, call_in_graph, has_call, is_graph
from nlrelu_tf.training.compiling import has_own_step
from nlrelu_tf.training.feed import Feed

_ARITHMETIC = {
    *("Add", "AddV2", "BiasAdd", "Sub", "Mul", "RealDiv", "Div", "DivNoNan", "FloorDiv", "MulNoNan"),
    *("Log", "Log1p", "Sqrt", "Pow", "SquaredDifference", "Tanh", "Sigmoid", "Bucketize"),
    # What these do can't be seen, and inputs that are left alone are at least what `fit` would get.
    *("PartitionedCall", "StatefulPartitionedCall", "PyFunc", "PyFuncStateless", "EagerPyFunc"),
}
_SIZES = {"Shape", "ShapeN", "Size", "Rank"}
# What these make of probabilities is taken for probabilities, as with the mean of two heads.
_MIXING = {
    *("Identity", "Cast", "Reshape", "Squeeze", "ExpandDims", "EnsureShape", "StridedSlice", "ConcatV2", "Pack"),
    *("AddV2", "AddN", "Mul", "RealDiv", "Mean", "Sum", "Max", "Maximum", "Minimum", "ClipByValue"),
}


class ForwardPass:
    """A model in inference mode, on inputs like the batch `x`. It is traced only if a question needs it."""

    def __init__(self, model: keras.Model, x: Any):
        self._model, self._x = model, x

    @classmethod
    def on(cls, model: keras.Model, feed: Feed, dataset: Dataset) -> "ForwardPass":
        """Also checks integer inputs, since XLA would clip an index that is out of range where `fit` reports it."""
        embeds = has_call(model) and any(isinstance(layer, keras.layers.Embedding) for layer in all_layers(model))
        forward = cls(model, feed(tf.nest.map_structure(lambda x: tf.constant(x[:2]), dataset.x)))
        for x in (dataset.x, dataset.x_test) if embeds else ():
            arrays = [array.reshape(len(array), -1) for array in tf.nest.flatten(x)]
            extremes = [row for array in arrays for row in (array.min(1).argmin(), array.max(1).argmax())]
            forward._require_usable(feed(tf.nest.map_structure(lambda array: tf.constant(array[extremes]), x)))  # noqa: B023
        return forward

    @cached_property
    def _traced(self) -> Any:
        specs = tf.nest.map_structure(lambda x: tf.TensorSpec([None, *x.shape[1:]], x.dtype), self._x)
        return tf.function(lambda x: call_in_graph(self._model, x), autograph=False).get_concrete_function(specs)

    @property
    def output_shape(self) -> tuple[Any, ...] | None:
        """That of one example. None for a model with several outputs, or without a `call`."""
        if not has_call(self._model):
            return None
        outputs = self._model.outputs if is_graph(self._model) else self._traced.structured_outputs
        return tuple(outputs[0].shape[1:]) if len(outputs) == 1 else None

    def does_arithmetic(self) -> bool:
        """Whether the inputs' values may be changed before they meet any weights."""
        if has_own_step(self._model):
            return True
        raw: set[str] = set()
        weighted: set[str] = set()
        for operation in self._traced.graph.get_operations():
            sources = {tensor.op.name for tensor in operation.inputs}
            if operation.type == "Placeholder":
                is_input = operation.outputs[0].dtype != tf.resource
                (raw if is_input else weighted).add(operation.name)
            elif operation.type in _SIZES:
                continue
            elif sources & weighted:
                weighted.add(operation.name)
            elif sources & raw and operation.type in _ARITHMETIC:
                return True
            elif sources & raw:
                raw.add(operation.name)
        return False

    def gives_probabilities(self) -> bool:
        """Whether the output comes from sigmoids or softmaxes, or else is shares of 1, as from a softmax by hand."""
        if _is_probability(self._traced.structured_outputs[0]):
            return True
        outputs = np.asarray(self._traced(self._x)[0], np.float32)
        shares = outputs.ndim == 2 and outputs.shape[1] > 1 and outputs.min() >= 0
        return bool(shares and np.allclose(outputs.sum(1), 1, atol=1e-2))

    def _require_usable(self, x: Any) -> None:
        try:
            self._traced(x)
        except tf.errors.InvalidArgumentError as error:
            cause = next((line for line in error.message.splitlines() if "is not in" in line), error.message)
            raise InputError(f"The model can't take these inputs: {cause.strip()[:300]}") from error


def _is_probability(tensor: tf.Tensor) -> bool:
    if tensor.op.type in ("Softmax", "Sigmoid"):
        return True
    if tensor.op.type not in _MIXING:
        return False
    varying = [x for x in tensor.op.inputs if x.dtype.is_floating and not _is_constant(x)]
    return bool(varying) and all(map(_is_probability, varying))


def _is_constant(tensor: tf.Tensor) -> bool:
    return tensor.op.type == "Const" or (tensor.op.type == "Cast" and _is_constant(tensor.op.inputs[0]))
