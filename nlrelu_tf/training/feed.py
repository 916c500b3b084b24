"""How raw examples become a network's input."""

import math
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.data.inputs import RAW_PIXELS_FROM
from nlrelu_tf.errors import InputError
from nlrelu_tf.models.user import UserNetwork
from nlrelu_tf.networks.sources import Network


@dataclass(frozen=True, eq=False)
class Feed:
    """`x * scale + offset`, in `shape`, with a grey channel repeated `repeats` times."""

    shape: tuple[int, ...]
    scale: Any = 1.0
    offset: Any = 0.0
    repeats: int = 1
    note: str = "Inputs are used as they are."

    @classmethod
    def of(cls, network: Network, dataset: Dataset) -> "Feed":
        if isinstance(network, UserNetwork):
            return cls.for_model(network.name, network.input_shape, network.scales_inputs, dataset)
        x, shape = dataset.x, dataset.input_shape
        shape = (*shape, 1) if len(shape) == 2 else shape
        if dataset.has_raw_pixels:
            return cls._for_pixels(shape, 1, x)
        if max(-x.min(), x.max()) <= (1 if x.ndim == 2 else RAW_PIXELS_FROM):
            return cls(shape)
        axis = 0 if x.ndim == 2 else None
        deviation = x.std(axis, dtype=np.float64)
        scale = 1 / np.where(deviation > 0, deviation, 1)
        note = "Inputs are standardised with the mean and deviation of the data outside the test split."
        return cls(shape, scale.tolist(), (-x.mean(axis, dtype=np.float64) * scale).tolist(), note=note)

    @classmethod
    def for_model(cls, name: str, wanted: tuple[int | None, ...], scales_inputs: bool, dataset: Dataset) -> "Feed":
        shape, repeats = _fit_shape(name, wanted, dataset.input_shape)
        if scales_inputs:
            return cls(shape, repeats=repeats, note="Inputs are used as they are, since the model scales them itself.")
        return cls._for_pixels(shape, repeats, dataset.x) if dataset.has_raw_pixels else cls(shape, repeats=repeats)

    @classmethod
    def _for_pixels(cls, shape: tuple[int, ...], repeats: int, x: np.ndarray) -> "Feed":
        white = 255.0 if x.dtype == np.uint8 else max(255.0, float(x.max()))
        return cls(shape, 1 / white, repeats=repeats, note=f"Pixels are divided by {white:g}.")

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (*self.shape[:-1], self.shape[-1] * self.repeats)

    def __call__(self, raw: tf.Tensor) -> tf.Tensor:
        x = tf.reshape(tf.cast(raw, tf.float32), [-1, *self.shape]) * self.scale + self.offset
        return tf.repeat(x, self.repeats, axis=-1) if self.repeats > 1 else x

    def attach(self, model: keras.Model, raw_shape: tuple[int, ...]) -> keras.Model:
        """`model` behind stock layers that do the same, so that it takes raw examples."""
        x = inputs = keras.Input(raw_shape, name="raw_input")
        if raw_shape != self.shape:
            x = keras.layers.Reshape(self.shape, name="raw_reshape")(x)
        if (self.scale, self.offset) != (1.0, 0.0):
            x = keras.layers.Rescaling(self.scale, self.offset, name="raw_rescaling")(x)
        if self.repeats > 1:
            x = keras.layers.Concatenate(name="raw_channels")([x] * self.repeats)
        return model if x is inputs else keras.Model(inputs, model(x), name=f"{model.name}_on_raw_input")


def _fit_shape(name: str, wanted: tuple[int | None, ...], given: tuple[int, ...]) -> tuple[tuple[int, ...], int]:
    def fits(shape: tuple[int, ...]) -> bool:
        return len(shape) == len(wanted) and all(size in (None, have) for size, have in zip(wanted, shape, strict=True))

    bare = given[:-1] if given[-1] == 1 else given
    for shape in (given, bare, (*bare, 1), (math.prod(given),)):
        if shape and fits(shape):
            return shape, 1
    if len(bare) == 2 and fits((*bare, 3)):
        return (*bare, 1), 3
    raise InputError(f"{name} takes examples of shape {wanted}, but the data's have shape {given}.")
