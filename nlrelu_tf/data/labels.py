"""Labels in the forms that people have them, as class numbers."""

from typing import Any

import numpy as np

from nlrelu_tf.errors import InputError

_NOT_CLASSIFICATION = "Only classification with one label per example is supported"


def read_labels(labels: Any, name: str) -> np.ndarray:
    """One whole number or string per example, from integers, strings, a column or one-hot rows."""
    y = np.asarray(labels)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.dtype == object:
        y = _without_objects(y, name)
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise InputError(f"{name} holds NaN or infinity, first in example {np.argwhere(~np.isfinite(y))[0][0]}.")
    if y.ndim == 2:
        return _from_one_hot(y, name)
    if y.ndim != 1:
        raise InputError(
            f"{_NOT_CLASSIFICATION}, not segmentation or sequence labels. Received: {name} of shape {y.shape}"
        )
    if y.dtype.kind in "US":
        return np.char.decode(y, "utf-8") if y.dtype.kind == "S" else y
    if y.dtype.kind not in "biuf" or (y.dtype.kind == "f" and (y != np.round(y)).any()):
        raise InputError(
            f"{name} isn't whole numbers or strings, so this looks like regression. {_NOT_CLASSIFICATION}."
        )
    return y.astype(np.int64)


def _without_objects(y: np.ndarray, name: str) -> np.ndarray:
    for index, label in enumerate(y.flat):
        if not isinstance(label, str | bytes | int | float | np.generic) or label != label:
            raise InputError(f"{name} has a missing or unusable label in example {index}: {label!r}")
    return np.array(y.tolist())


def _from_one_hot(y: np.ndarray, name: str) -> np.ndarray:
    if y.dtype.kind not in "biuf" or not np.isin(y, (0, 1)).all():
        raise InputError(
            f"{name} has {y.shape[1]} columns that aren't one-hot, so this looks like regression or soft labels. "
            f"{_NOT_CLASSIFICATION}."
        )
    counts = np.count_nonzero(y, axis=1)
    if (counts != 1).any():
        row = int(np.argmax(counts != 1))
        raise InputError(f"Row {row} of {name} marks {counts[row]} classes: a multi-label task. {_NOT_CLASSIFICATION}.")
    return y.argmax(axis=1)


def find_classes(y: np.ndarray) -> np.ndarray:
    """The sorted classes of the training labels."""
    classes, counts = np.unique(y, return_counts=True)
    if len(classes) < 2:
        raise InputError(f"The training labels hold only one class, {classes[0].item()!r}; at least two are needed.")
    if np.count_nonzero(counts == 1) > len(classes) / 2:
        raise InputError(
            f"Most of the {len(classes)} labels occur only once, so this looks like regression. {_NOT_CLASSIFICATION}."
        )
    return classes


def number_labels(y: np.ndarray, classes: np.ndarray, split: str) -> np.ndarray:
    """Each label's place among `classes`."""
    if (y.dtype.kind == "U") != (classes.dtype.kind == "U"):
        raise InputError(f"The {split} labels and the training labels must both be numbers or both be strings.")
    unseen = np.setdiff1d(y, classes)
    if len(unseen):
        raise InputError(f"The {split} split has classes never seen in training: {unseen[:10].tolist()}")
    return np.searchsorted(classes, y).astype(np.int32)
