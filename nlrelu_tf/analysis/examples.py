"""The examples that a model is diagnosed on, and the loss whose gradient is measured."""

import inspect
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.data.targets import join_targets, read_labels, read_target
from nlrelu_tf.errors import InputError, one_of
from nlrelu_tf.models.inspection import all_layers, call_in_graph, is_graph
from nlrelu_tf.tasks.losses import loss_kind
from nlrelu_tf.tasks.task import CUSTOM, TASKS, Task
from nlrelu_tf.training.compiling import compiled_settings
from nlrelu_tf.training.feed import Feed
from nlrelu_tf.training.forward import ForwardPass
from nlrelu_tf.training.task_choice import Head, choose_task

_AS_GIVEN = Feed(None)


@dataclass(frozen=True)
class Examples:
    """
    Attributes:
        arrays: The inputs under `x`, and `y` and `sample_weight` if there are any.
        task: None if there is no loss to measure.
    """

    arrays: dict[str, Any]
    feed: Feed = _AS_GIVEN
    task: Task | None = None

    @classmethod
    def of_dataset(cls, model: keras.Model, dataset: Dataset, stated: str | None) -> "Examples":
        """The test split, as a study would give it to the model."""
        feed = Feed.for_model(model, model.name, dataset)
        _build(model, feed(_first_two(dataset.x_test)))
        forward = ForwardPass.on(model, feed, dataset)
        feed = feed.scaled_for_model(dataset, None, forward.does_arithmetic)
        head = _head(model, forward)
        if dataset.y is None or not (_has_loss(model) or _is_one_row(head) or stated):
            return cls({"x": dataset.x_test}, feed)
        task, dataset = choose_task(stated, dataset, compiled_settings(model)["loss"], head)
        weights = {} if dataset.sample_weight_test is None else {"sample_weight": dataset.sample_weight_test}
        return cls({"x": dataset.x_test, "y": dataset.y_test, **weights}, feed, task)

    @classmethod
    def of_arrays(cls, model: keras.Model, x: Any, y: Any, stated: str | None) -> "Examples":
        """Unlike a study's data, these may lack some of the model's classes, so labels are never numbered anew."""
        x = _read_arrays(x, "x", len(model.inputs) if is_graph(model) and model.built else None)
        _build(model, _first_two(x))
        if y is None:
            return cls({"x": x})
        head = _head(model, ForwardPass(model, _first_two(x)))
        y = _read_arrays(y, "y", 1 if head.shape is not None else None)
        if _count(y) != _count(x):
            raise InputError(f"x has {_count(x):,} examples but y has {_count(y):,} labels.")
        task, y = _read_for_task(model, head, y, stated and one_of("task", stated, TASKS))
        return cls({"x": x, "y": y}, task=task)

    def batches(self, size: int) -> Iterator[dict[str, Any]]:
        for start in range(0, _count(self.arrays), size):
            yield tf.nest.map_structure(lambda array, start=start: tf.constant(array[start:][:size]), self.arrays)

    def total_loss(self, model: keras.Model, batch: dict[str, Any], inputs: Any, outputs: Any) -> tf.Tensor | None:
        """The sum of the examples' losses, so that its gradient doesn't depend on the size of the batch."""
        if self.task is None:
            return None
        y = self.task.targets(batch["y"])
        y = self.feed(y) if self.feed.rebuilds_inputs else y
        weights, size = batch.get("sample_weight"), tf.shape(tf.nest.flatten(inputs)[0])[0]
        if not _has_loss(model):
            loss = self.task.loss()(y, tf.nest.flatten(outputs)[0], weights)
        else:
            # An override may have the signature from before `training` was added.
            mode = {"training": False} if "training" in inspect.signature(model.compute_loss).parameters else {}
            loss = model.compute_loss(x=inputs, y=y, y_pred=outputs, sample_weight=weights, **mode)
        return loss if _sums_already(model) else loss * tf.cast(size, loss.dtype)


def _first_two(arrays: Any) -> Any:
    return tf.nest.map_structure(lambda array: tf.constant(array[:2]), arrays)


def _build(model: keras.Model, inputs: Any) -> None:
    if not all(layer.built for layer in all_layers(model)):
        call_in_graph(model, inputs)


def _head(model: keras.Model, forward: ForwardPass) -> Head:
    return Head(model.name, forward.output_shape, forward.gives_probabilities, _computes_its_loss(model))


def _is_one_row(head: Head) -> bool:
    return head.shape is not None and len(head.shape) <= 1


def _computes_its_loss(model: keras.Model) -> bool:
    return type(model).compute_loss is not keras.Model.compute_loss


def _has_loss(model: keras.Model) -> bool:
    return compiled_settings(model)["loss"] is not None or _computes_its_loss(model)


def _sums_already(model: keras.Model) -> bool:
    losses = [loss for loss in keras.tree.flatten(compiled_settings(model)["loss"]) if loss is not None]
    return bool(losses) and all(getattr(loss, "reduction", "mean") in ("sum", "none", None) for loss in losses)


def _count(arrays: Any) -> int:
    return len(tf.nest.flatten(arrays)[0])


def _read_arrays(values: Any, name: str, expected: int | None) -> Any:
    """An array, or a nest of them. A list of rows is one array, unless the model is `expected` to have that many."""
    are_arrays = isinstance(values, list | tuple) and all(hasattr(part, "shape") for part in values)
    is_nest = isinstance(values, dict) or (are_arrays and expected in (None, len(values)))
    read: Callable[[Any], np.ndarray] = np.asarray if name == "x" else lambda part: read_target(part, name)
    if isinstance(values, dict):
        values = {key: read(part) for key, part in values.items()}
    else:
        values = tuple(map(read, values)) if is_nest else read(values)
    arrays = tf.nest.flatten(values)
    lengths = {len(array) if array.ndim else 0 for array in arrays}
    if len(lengths) != 1 or 0 in lengths:
        raise InputError(f"{name} must hold examples, equally many in each array. Received: lengths {sorted(lengths)}")
    if any(array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all() for array in arrays):
        raise InputError(f"{name} holds NaN or infinity.")
    return values


def _read_for_task(model: keras.Model, head: Head, y: Any, stated: str | None) -> tuple[Task, Any]:
    loss, has_loss = compiled_settings(model)["loss"], _has_loss(model)
    is_one_row = _is_one_row(head) and isinstance(y, np.ndarray)
    width = math.prod(size or 1 for size in head.shape or ())
    kind = loss_kind(keras.tree.flatten(loss)[0]) if is_one_row and loss is not None else None
    if has_loss:
        may_classify = is_one_row and (kind in ("sparse", "one_hot") or y.dtype.kind == "U")
    else:
        may_classify = is_one_row and stated in (None, "classification")
    if may_classify and (stated == "classification" or join_targets({"y": y}).classes):
        labels = read_labels(y, "y")
        if labels.min() < 0 or labels.max() >= max(width, 2):
            raise InputError(
                f"y runs from {labels.min()} to {labels.max()}, but the model has classes 0 to {max(width, 2) - 1}."
                + ("" if has_loss or width > 1 else " If they are amounts, give task='regression'.")
            )
        one_hot = has_loss and kind != "sparse" and width > 1
        return Task("classification", width, one_hot, not has_loss and head.gives_probabilities()), labels
    if has_loss:
        return Task(CUSTOM), y
    if not (is_one_row or (stated == "regression" and head.shape is not None)):
        raise InputError(f"{model.name} has more than one row of outputs. Compile it with a loss, or leave y out.")
    if is_one_row and y[0].size != width:
        raise InputError(f"{model.name} has {width} output(s), but y has {y[0].size} target(s) an example.")
    if stated == "multilabel" or (stated is None and np.isin(y, (0, 1)).all()):
        return Task("multilabel", width, probabilities=head.gives_probabilities()), y
    return Task("regression", width), y
