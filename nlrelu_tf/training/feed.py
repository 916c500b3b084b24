"""How raw examples become a network's input."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.errors import InputError
from nlrelu_tf.models.inspection import is_graph

STANDARDIZE = "standardize"
_WHITE = 255.0
# Images within this have been scaled or standardised already.
_LARGEST_SCALED_PIXEL = 32
_FEATURES_LISTED = 40
_FLOATS_FOR_STATISTICS = 1 << 24


@dataclass(frozen=True, eq=False, repr=False)
class Feed:
    """`x * scale + offset`, in `shape`, with a grey channel repeated `repeats` times.

    Attributes:
        shape: None for several inputs, which reach the model as they are.
        rebuilds_inputs: Whether the targets are the inputs, and so get the same treatment.
    """

    shape: tuple[int, ...] | None
    dtype: str = "float32"
    scale: Any = 1.0
    offset: Any = 0.0
    repeats: int = 1
    rebuilds_inputs: bool = False
    note: str = "Inputs are used as they are."

    def __repr__(self) -> str:
        return self._digest

    @cached_property
    def _digest(self) -> str:
        values = (self.shape, self.dtype, self.scale, self.offset, self.repeats, self.rebuilds_inputs)
        return f"Feed({hashlib.sha256(repr(values).encode()).hexdigest()[:24]})"

    @classmethod
    def for_catalogue(cls, dataset: Dataset, scale: float | str | None = None) -> "Feed":
        """The papers' networks have no scaling of their own, and want values of about 1."""
        if not isinstance(dataset.x, np.ndarray):
            raise InputError("The papers' networks take one input. For several, give a model of your own.")
        shape = dataset.input_shape
        feed = cls((*shape, 1) if len(shape) == 2 else shape)
        if scale is not None or dataset.has_raw_pixels:
            return feed._scaled(dataset, scale)
        x = training_sample(dataset, dataset.x)
        if np.abs(x).max() <= (1 if x.ndim == 2 else _LARGEST_SCALED_PIXEL):
            return feed
        return feed._standardized(dataset)

    @classmethod
    def for_model(cls, model: keras.Model, name: str, dataset: Dataset) -> "Feed":
        """Suits the data to a model's input, without scaling it."""
        wanted = model.inputs if is_graph(model) and getattr(model, "inputs", None) else None
        arrays = tf.nest.flatten(dataset.x)
        if wanted and len(wanted) != len(arrays) and not isinstance(dataset.x, dict):
            raise InputError(f"{name} takes {len(wanted)} input(s), but the data has {len(arrays)}.")
        if not isinstance(dataset.x, np.ndarray):
            return cls(None)
        dtype = "float32" if dataset.x.dtype == np.uint8 else dataset.x.dtype.name
        feed = cls(dataset.input_shape, dtype, rebuilds_inputs=_are_the_same(dataset.x, dataset.y))
        if not wanted:
            return feed
        shape, repeats = _fit_shape(name, tuple(wanted[0].shape[1:]), dataset)
        return replace(feed, shape=shape, repeats=repeats, dtype=wanted[0].dtype)

    def scaled_for_model(
        self, dataset: Dataset, scale: float | str | None, does_arithmetic: Callable[[], bool]
    ) -> "Feed":
        """A user's model gets its inputs as `fit` would give them, but for 8-bit pixels that it leaves alone."""
        can_scale = self.shape is not None and keras.backend.is_float_dtype(self.dtype)
        if scale not in (None, 1) and not can_scale:
            raise InputError("scale needs a model with one input of floats. Scale the arrays yourself.")
        if scale is None and can_scale and dataset.has_raw_pixels and does_arithmetic():
            return replace(self, note="Inputs are used as they are, since the model may scale them itself.")
        return self._scaled(dataset, scale) if can_scale else self

    def _scaled(self, dataset: Dataset, scale: float | str | None) -> "Feed":
        if scale == STANDARDIZE:
            return self._standardized(dataset)
        if scale is None and dataset.has_raw_pixels:
            return replace(self, scale=1 / _WHITE, note=f"Pixels are divided by {_WHITE:g}.")
        return self if scale in (None, 1) else replace(self, scale=scale, note=f"Inputs are multiplied by {scale:g}.")

    def _standardized(self, dataset: Dataset) -> "Feed":
        """Features one by one, and images as a whole."""
        x = training_sample(dataset, dataset.x)
        axis = 0 if x.ndim == 2 else None
        deviation = x.std(axis, dtype=np.float64)
        scale = 1 / np.where(deviation > 0, deviation, 1)
        note = "Inputs are standardised with the training split's mean and deviation."
        return replace(self, scale=scale.tolist(), offset=(-x.mean(axis, dtype=np.float64) * scale).tolist(), note=note)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (*self.shape[:-1], self.shape[-1] * self.repeats) if self.shape else ()

    def inputs(self, dataset: Dataset) -> Any:
        """Symbolic tensors like the batches that the model will get."""
        if self.shape is not None:
            return keras.KerasTensor((None, *self.input_shape), self.dtype)
        return tf.nest.map_structure(lambda x: keras.KerasTensor((None, *x.shape[1:]), x.dtype.name), dataset.x)

    def __call__(self, raw: Any) -> Any:
        if self.shape is None:
            return raw
        x = tf.reshape(tf.cast(raw, self.dtype), [-1, *self.shape])
        if self._rescales:
            x = x * self.scale + self.offset
        return tf.repeat(x, self.repeats, axis=-1) if self.repeats > 1 else x

    def attach(self, model: keras.Model, dataset: Dataset) -> keras.Model:
        """`model` behind stock layers that do the same, so that it takes raw examples."""
        if self.shape is None:
            return model
        x = inputs = keras.Input(dataset.input_shape, dtype=self.dtype, name="raw_input")
        if dataset.input_shape != self.shape:
            x = keras.layers.Reshape(self.shape, name="raw_reshape", dtype=self.dtype)(x)
        if self._rescales:
            x = keras.layers.Rescaling(self.scale, self.offset, name="raw_rescaling", dtype=self.dtype)(x)
        if self.repeats > 1:
            x = keras.layers.Concatenate(name="raw_channels", dtype=self.dtype)([x] * self.repeats)
        return model if x is inputs else keras.Model(inputs, model(x), name=f"{model.name}_on_raw_input")

    @property
    def _rescales(self) -> bool:
        return (self.scale, self.offset) != (1.0, 0.0)


def training_sample(dataset: Dataset, array: np.ndarray) -> np.ndarray:
    """The training split's rows of `array`, or a bounded draw of them."""
    training = dataset.partition()[0]
    most = max(1, _FLOATS_FOR_STATISTICS // array[0].size)
    return array[training if len(training) <= most else np.sort(np.random.default_rng(0).permutation(training)[:most])]


def _are_the_same(x: np.ndarray, y: Any) -> bool:
    return y is x or (isinstance(y, np.ndarray) and y.shape == x.shape and all(map(np.array_equal, x, y)))


def _fit_shape(name: str, wanted: tuple[int | None, ...], dataset: Dataset) -> tuple[tuple[int, ...], int]:
    def fits(shape: tuple[int, ...]) -> bool:
        return len(shape) == len(wanted) and all(size in (None, have) for size, have in zip(wanted, shape, strict=True))

    given = dataset.input_shape
    bare = given[:-1] if given[-1] == 1 else given
    for shape in (given, bare, (*bare, 1), (math.prod(given),)):
        if fits(shape):
            return shape, 1
    if len(bare) == 2 and fits((*bare, 3)):
        return (*bare, 1), 3
    features = (
        f" The table's features are: {', '.join(dataset.table.features[:_FEATURES_LISTED])}." if dataset.table else ""
    )
    raise InputError(f"{name} takes examples of shape {wanted}, but the data's have shape {given}.{features}")
