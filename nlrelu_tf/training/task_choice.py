"""Settles the task from what the user stated, then the loss, then the targets."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.errors import InputError, one_of
from nlrelu_tf.tasks.losses import loss_kind, takes_logits
from nlrelu_tf.tasks.task import CUSTOM, TASKS, Task

_IMBALANCED_ABOVE = 0.8


@dataclass(frozen=True)
class Head:
    """What a user's model outputs.

    Attributes:
        shape: That of one example's output; None if there are several outputs, or none.
        own_loss: Whether the model computes a loss in code of its own.
    """

    name: str
    shape: tuple[Any, ...] | None
    gives_probabilities: Callable[[], bool]
    own_loss: bool = False


def choose_task(stated: str | None, dataset: Dataset, loss: Any, head: Head | None) -> tuple[Task, Dataset]:
    """The task, and the data with its targets read for it. Without a `head`, the network takes any width."""
    stated = None if stated is None else one_of("task", stated, TASKS)
    has_loss = loss is not None or bool(head and head.own_loss)
    one_row = isinstance(dataset.y, np.ndarray) and dataset.y.ndim <= 2 and dataset.y is not dataset.x
    if (
        not one_row
        or (head and (head.shape is None or len(head.shape) > 1 or None in head.shape))
        or len(keras.tree.flatten(loss)) > 1
    ):
        return _beyond_the_tasks(stated, dataset, has_loss, head)
    loss, width = keras.tree.flatten(loss)[0], math.prod(head.shape or ()) if head else None
    kind = None if loss is None else loss_kind(loss)
    name = stated or _implied_task(dataset, kind, has_loss, width)

    def probabilities() -> bool:
        from_logits = None if loss is None else takes_logits(loss)
        return bool(head and head.gives_probabilities()) if from_logits is None else not from_logits

    if name == "classification":
        return _classification(dataset, kind, has_loss, head, probabilities(), certain=bool(stated or kind))
    dataset = dataset.as_values()
    if name == CUSTOM:
        return Task(CUSTOM, width or dataset.y[0].size), dataset
    columns = dataset.y[0].size
    if head and width != columns:
        raise InputError(f"{head.name} has {width} output(s), but the data has {columns} target(s) an example.")
    if name == "regression":
        return Task(name, columns), dataset
    if dataset.y.ndim != 2 or dataset.y.min() < 0 or dataset.y.max() > 1:
        raise InputError("task='multilabel' needs a row of zeros and ones for each example.")
    return Task(name, columns, probabilities=probabilities()), dataset


def _beyond_the_tasks(stated: str | None, dataset: Dataset, has_loss: bool, head: Head | None) -> tuple[Task, Dataset]:
    if head is None:
        raise InputError("The papers' networks predict one class or one row of numbers. Give a compiled model.")
    if stated == "regression" and head.shape is not None and dataset.y is not None:
        return Task(stated, math.prod(size or 1 for size in head.shape)), dataset.as_values()
    if not has_loss:
        raise InputError(
            f"{head.name} has several outputs, or more than a row of them, so only its loss can say what it should "
            "learn. Compile it, or give loss."
        )
    if stated:
        raise InputError(f"task={stated!r} needs one row of outputs an example. Leave task out, and the loss decides.")
    return Task(CUSTOM), dataset.as_values()


def _implied_task(dataset: Dataset, kind: str | None, has_loss: bool, width: int | None) -> str:
    classes = len(dataset.classes)
    if not classes:
        if kind in ("sparse", "one_hot") or (kind is None and has_loss and width not in (None, dataset.y[0].size)):
            return CUSTOM
        if kind == "binary":
            return "multilabel" if _are_flags(dataset.y) else CUSTOM
        if kind is None and _are_flags(dataset.y):
            return "multilabel"
        return CUSTOM if kind is None and has_loss else "regression"
    if kind == "values":
        return "classification" if width == classes else "regression"
    if kind is None and has_loss and width not in (None, classes) and (width, classes) != (1, 2):
        return CUSTOM
    if kind is None and width == 1 and classes > 2:
        raise InputError(
            f"The model has one output, and the targets have {classes} different values. If they are amounts, give "
            f"task='regression'. If they are classes, the model needs {classes} outputs."
        )
    return "classification"


def _are_flags(y: np.ndarray) -> bool:
    return y.ndim == 2 and y.shape[1] > 1 and bool(((y == 0) | (y == 1)).all())


def _classification(
    dataset: Dataset, kind: str | None, has_loss: bool, head: Head | None, probabilities: bool, certain: bool
) -> tuple[Task, Dataset]:
    if not dataset.classes:
        raise InputError("Classification needs one class for each example: whole numbers, strings or one-hot rows.")
    classes = len(dataset.classes)
    outputs = math.prod(head.shape or ()) if head else 1 if kind == "binary" and classes == 2 else classes
    if kind == "sparse" and outputs > classes and _numbers_outputs(dataset.class_values, outputs):
        # As in `fit`, some of the model's classes may have no example.
        dataset = dataset.as_values()
    else:
        dataset.require_classes(stated=certain or head is not None)
        if head and classes != max(outputs, 2):
            raise InputError(f"{head.name} has {outputs} output(s), but the data has {classes} classes.")
    # A loss of the user's own gets the labels in the form that they gave.
    given_as_rows = has_loss and dataset.one_hot
    one_hot = outputs > 1 and (given_as_rows if kind is None else kind != "sparse")
    counts = np.bincount(dataset.y.ravel().astype(int))
    imbalanced = bool(counts.max() > _IMBALANCED_ABOVE * counts.sum())
    return Task("classification", outputs, one_hot, probabilities, imbalanced, bool(head and not head.shape)), dataset


def _numbers_outputs(labels: Any, outputs: int) -> bool:
    return labels is not None and 0 <= min(labels) <= max(labels) < outputs
