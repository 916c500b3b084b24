"""A classification data set, checked and held in memory."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nlrelu_tf.data import splits
from nlrelu_tf.data.labels import find_classes, number_labels, read_labels
from nlrelu_tf.data.memory import require_room
from nlrelu_tf.data.streams import read_stream
from nlrelu_tf.errors import InputError

NO_VALIDATION, HOLDOUT = 0, 1
# Images with values beyond this haven't been scaled or standardised yet.
RAW_PIXELS_FROM = 32


@dataclass(frozen=True, eq=False)
class Dataset:
    """Training and test examples. Make one with `from_arrays`, `from_tf_dataset` or `load_dataset`.

    Attributes:
        x, x_test: Unscaled inputs, as uint8 or float32.
        y, y_test: Class numbers, which index `classes`.
        classes: The classes' names, in sorted order. A model's output `i` stands for `classes[i]`.
        validation_size: How many examples at the end of `x` are the source's own validation split. With 0, a
            stratified tenth serves.
        notes: What was done to the data, for a study's output.
    """

    name: str
    x: np.ndarray = field(repr=False)
    y: np.ndarray = field(repr=False)
    x_test: np.ndarray = field(repr=False)
    y_test: np.ndarray = field(repr=False)
    classes: tuple[str, ...]
    validation_size: int = 0
    notes: tuple[str, ...] = ()

    @classmethod
    def from_arrays(
        cls,
        x: Any,
        y: Any,
        x_test: Any = None,
        y_test: Any = None,
        *,
        x_val: Any = None,
        y_val: Any = None,
        name: str = "arrays",
    ) -> "Dataset":
        """From images or features, with labels as integers, strings, a column or one-hot rows.

        Without a test split, a stratified fifth of the examples becomes one.
        """
        x, labels = _read_split(x, y, "x", "y")
        classes = np.arange(np.shape(y)[1]) if np.ndim(y) == 2 and np.shape(y)[1] > 1 else None
        present = find_classes(labels)
        classes = present if classes is None else classes
        y = number_labels(labels, classes, "training")

        def read_other(inputs: Any, targets: Any, suffix: str, split: str) -> tuple[np.ndarray, np.ndarray]:
            inputs, targets = _read_split(inputs, targets, f"x_{suffix}", f"y_{suffix}")
            if _without_unit_axes(inputs) != _without_unit_axes(x):
                raise InputError(f"Examples have shape {x.shape[1:]} in x but {inputs.shape[1:]} in x_{suffix}.")
            number_labels(targets, present, split)
            if _are_raw_pixels(x) and inputs.dtype != np.uint8 and 0 < np.abs(inputs).max() <= 1:
                raise InputError(
                    f"x holds pixels up to {x.max():g}, but x_{suffix} is already scaled. Scale both or neither."
                )
            if inputs.dtype == np.uint8 and _are_raw_pixels(inputs) and np.abs(x).max() <= 1:
                raise InputError(f"x is already scaled, but x_{suffix} holds raw pixels. Scale both or neither.")
            return inputs.reshape(-1, *x.shape[1:]), number_labels(targets, classes, split)

        notes = []
        if x_test is None and y_test is None:
            kept, held = splits.stratified_split(y, splits.TEST_SHARE)
            x, y, x_test, y_test = x[kept], y[kept], x[held], y[held]
            notes.append(f"No test split was given: a stratified {len(held):,} examples were held out as one.")
        else:
            x_test, y_test = read_other(x_test, y_test, "test", "test")
        validation_size = 0
        if x_val is not None or y_val is not None:
            x_val, y_val = read_other(x_val, y_val, "val", "validation")
            x, y, validation_size = np.concatenate([x, x_val]), np.concatenate([y, y_val]), len(y_val)
        common = np.result_type(x, x_test)
        x, x_test = x.astype(common, copy=False), x_test.astype(common, copy=False)
        return cls(name, x, y, x_test, y_test, tuple(map(str, classes)), validation_size, tuple(notes))

    @classmethod
    def from_tf_dataset(cls, train: Any, test: Any = None, *, name: str = "tf.data") -> "Dataset":
        """From finite `tf.data.Dataset`s of (input, label) pairs, batched or not."""
        return cls.from_arrays(*read_stream(train), *(() if test is None else read_stream(test)), name=name)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.x.shape[1:]

    @property
    def num_classes(self) -> int:
        return len(self.classes)

    @property
    def nbytes(self) -> int:
        return self.x.nbytes + self.x_test.nbytes

    @cached_property
    def has_raw_pixels(self) -> bool:
        return _are_raw_pixels(self.x)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the examples and their split. Names and a channel axis of one don't count."""
        layout = (_without_unit_axes(self.x), self.x.dtype.name, len(self.y), self.validation_size, self.num_classes)
        digest = hashlib.sha256(repr(layout).encode())
        for array in (self.x, self.y, self.x_test, self.y_test):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def partition(self, folds: int = HOLDOUT, fold: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The indices in `x` to train on and to validate on. `folds` is NO_VALIDATION, HOLDOUT, or 2 and up."""
        if folds > HOLDOUT:
            return splits.stratified_fold(self.y, fold, folds)
        if folds == HOLDOUT and not self.validation_size:
            return splits.stratified_split(self.y, splits.VALIDATION_SHARE)
        boundary = len(self.y) - (self.validation_size if folds == HOLDOUT else 0)
        return np.arange(boundary), np.arange(boundary, len(self.y))


def _without_unit_axes(x: np.ndarray) -> tuple[int, ...]:
    return tuple(size for size in x.shape[1:] if size != 1)


def _are_raw_pixels(x: np.ndarray) -> bool:
    if x.dtype == np.uint8:
        return bool(x.max() > 1)
    return x.ndim > 2 and x.min() >= 0 and x.max() > RAW_PIXELS_FROM


def _read_split(x: Any, y: Any, x_name: str, y_name: str) -> tuple[np.ndarray, np.ndarray]:
    if x is None or y is None:
        raise InputError(f"{x_name} and {y_name} go together, but {x_name if x is None else y_name} is missing.")
    inputs, labels = read_inputs(x, x_name), read_labels(y, y_name)
    if len(inputs) != len(labels):
        raise InputError(f"{x_name} has {len(inputs):,} examples but {y_name} has {len(labels):,} labels.")
    return inputs, labels


def read_inputs(values: Any, name: str) -> np.ndarray:
    """A checked copy, so that later changes to the caller's array can't alter a study."""
    try:
        x = np.asarray(values)
        x = x.astype(np.float32) if x.dtype == object else x
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} must be numbers, with one shape for all examples: {error}") from error
    if x.dtype.kind not in "biuf" or x.ndim == 0:
        raise InputError(f"{name} must be an array of numbers. Received: dtype={x.dtype}, shape={x.shape}")
    if x.size == 0:
        raise InputError(f"{name} is empty. Received: shape={x.shape}")
    x = x[:, None] if x.ndim == 1 else x
    require_room(x.size * (1 if x.dtype == np.uint8 else 4), name)
    if x.dtype == np.uint8:
        return x.copy()
    with np.errstate(over="ignore"):
        x = x.astype(np.float32, order="C")
    if not np.isfinite([x.min(), x.max()]).all():
        first = np.argmin(np.isfinite(x).reshape(len(x), -1).all(axis=1))
        raise InputError(f"{name} holds NaN, infinity or a value beyond float32, first in example {first}.")
    if _are_raw_pixels(x) and x.max() <= 255 and np.array_equal(pixels := x.astype(np.uint8), x):
        return pixels
    return x
