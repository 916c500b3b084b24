"""A user's own classifier, resolved once into a value that can travel to workers."""

import hashlib
from dataclasses import dataclass, field

import keras
import numpy as np
import tensorflow as tf

from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.errors import InputError
from nlrelu_tf.models.configs import Description
from nlrelu_tf.models.heads import final_operation
from nlrelu_tf.models.inspection import (
    Path,
    all_layers,
    example_shape,
    is_graph,
    is_stock,
    refresh_state,
    require_graph,
    steps_of,
    trace,
    variables_by_path,
)
from nlrelu_tf.models.replacement import Sites, find_sites, rewrite

_SCALING_STEPS = ("Rescaling", "Normalization", "Embedding", "Divide", "TrueDivide", "Multiply")
_REGRESSION_LOSSES = ("mse", "mae", "mape", "msle", "huber", "log_cosh", "mean_")
_ONLY_CLASSIFIERS = "Studies take classifiers with one input and one label per example"


@dataclass(frozen=True)
class UserNetwork:
    """A model written with ReLU, with the weights that its frozen and adapted layers keep."""

    name: str = field(compare=False)
    identity: str
    input_shape: tuple[int | None, ...] = field(compare=False)
    outputs: int = field(compare=False)
    scales_inputs: bool = field(compare=False)
    outputs_probabilities: bool = field(compare=False)
    description: Description = field(compare=False, repr=False)
    sites: Sites = field(compare=False, repr=False)
    kept: dict[Path, np.ndarray] = field(compare=False, repr=False)
    learning_rate: float = 1e-3

    @classmethod
    def of(cls, model: keras.Model, name: str | None = None) -> "UserNetwork":
        require_graph(model)
        _require_one_label(model)
        operation = _final_operation_of(model)
        _require_classifier(model, operation)
        description = Description.of(model)
        sites = find_sites(model, description)
        layers = [layer for layer in all_layers(model) if not is_graph(layer)]
        keep = {id(v) for layer in layers if hasattr(layer, "adapt") or not layer.trainable for v in layer.weights}
        kept = {
            path: variable.numpy()
            for path, variable in variables_by_path(model, lambda layer: False).items()
            if id(variable) in keep
        }
        digest = hashlib.sha256(description.fingerprint().encode())
        for values in kept.values():
            digest.update(values.tobytes())
        shape = model.outputs[0].shape
        return cls(
            name=name or model.name,
            identity=digest.hexdigest(),
            input_shape=example_shape(model),
            outputs=shape[1] if len(shape) > 1 else 1,
            scales_inputs=scales_its_inputs(model),
            outputs_probabilities=outputs_probabilities(model, operation),
            description=description,
            sites=sites,
            kept=kept,
        )

    def assemble(self, activation: Activation, input_shape: tuple[int, ...], num_classes: int) -> keras.Model:
        """The unseeded model with `activation` in place of its ReLUs."""
        if num_classes != max(self.outputs, 2):
            raise InputError(f"{self.name} has {self.outputs} output(s), but the data has {num_classes} classes.")
        return rewrite(self.description, self.sites, activation).build()

    def is_studied(self, layer: keras.Layer) -> bool:
        return self.sites.holds(layer)

    def restore_kept(self, model: keras.Model) -> None:
        variables = variables_by_path(model, self.is_studied) if self.kept else {}
        for path, values in self.kept.items():
            variables[path].assign(values)
            variables[path].trainable = False
        refresh_state(model)


def _require_one_label(model: keras.Model) -> None:
    if len(model.inputs) != 1 or len(model.outputs) != 1:
        raise InputError(
            f"{_ONLY_CLASSIFIERS}. {model.name} has {len(model.inputs)} input(s) and {len(model.outputs)} output(s)."
        )
    shape = model.outputs[0].shape
    if len(shape) > 2:
        raise InputError(
            f"{_ONLY_CLASSIFIERS}. {model.name} outputs shape {shape}, as in segmentation or sequence labelling."
        )


def _require_classifier(model: keras.Model, operation: str) -> None:
    shape, loss = model.outputs[0].shape, getattr(model, "loss", None)
    loss_name = str(getattr(loss, "name", getattr(loss, "__name__", loss)))
    if loss_name.lower().startswith(_REGRESSION_LOSSES) and operation not in ("Softmax", "Sigmoid"):
        raise InputError(f"{_ONLY_CLASSIFIERS}. {model.name} is compiled for regression, with the loss {loss_name}.")
    if operation == "Sigmoid" and len(shape) == 2 and shape[1] != 1:
        raise InputError(f"{_ONLY_CLASSIFIERS}. {model.name} ends in {shape[1]} sigmoids: a multi-label task.")


def _final_operation_of(model: keras.Model) -> str:
    return final_operation(trace(model).structured_outputs[0]).type


def outputs_probabilities(model: keras.Model, operation: str | None = None) -> bool:
    """Whether the outputs come from a sigmoid, or are shares of 1, as after a softmax or an average of softmaxes.

    Giving the model's final `operation` saves tracing it again.
    """
    if (operation or _final_operation_of(model)) in ("Softmax", "Sigmoid"):
        return True
    if len(model.inputs) > 1:
        return False
    source = model.inputs[0]
    probe = np.random.default_rng(0).random([2, *(size or 32 for size in source.shape[1:])])
    outputs = np.asarray(keras.tree.flatten(model(tf.cast(probe, source.dtype), training=False))[0], np.float32)
    return bool(
        outputs.ndim == 2 and outputs.shape[1] > 1 and outputs.min() >= 0 and np.allclose(outputs.sum(1), 1, atol=1e-2)
    )


def scales_its_inputs(model: keras.Model) -> bool:
    """Whether the model expects raw values: it takes integers, or rescales before its first layer with weights."""

    def in_order(model: keras.Model) -> list[keras.Operation]:
        return [inner for step in steps_of(model) for inner in (in_order(step) if is_graph(step) else [step])]

    if not keras.backend.is_float_dtype(model.inputs[0].dtype):
        return True
    for step in in_order(model):
        if type(step).__name__ in _SCALING_STEPS or _shrinks(step):
            return True
        if getattr(step, "weights", None):
            break
    return False


def _shrinks(step: keras.Operation) -> bool:
    """Whether a Lambda or a custom layer without weights turns white pixels into small numbers."""
    custom = isinstance(step, keras.layers.Lambda) or not is_stock(step)
    if not custom or step.weights or not isinstance(step.input, keras.KerasTensor):
        return False
    white = tf.fill([1, *(size or 32 for size in step.input.shape[1:])], 255.0)
    return all(np.abs(y).max() < 4 for y in keras.tree.flatten(step(white)))
