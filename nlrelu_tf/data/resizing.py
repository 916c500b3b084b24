"""Resizes images that are tensors or arrays."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import tensorflow as tf

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.data.nests import leaves
from nlrelu_tf.data.storage import collect, read_only
from nlrelu_tf.errors import InputError

# TensorFlow resizes in float32, so the whole of a uint8 data set at once would take four times its room.
_FLOATS_AT_ONCE = 1 << 24
_MOST_CHANNELS = 4


def resize_images(images: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    """One image or a batch, in its own type."""
    resized = tf.image.resize(images, size, antialias=True)
    return tf.saturate_cast(tf.round(resized), images.dtype) if images.dtype.is_integer else resized


def resize_dataset(dataset: Dataset, size: tuple[int, int]) -> Dataset:
    shape = dataset.input_shape
    if len(shape) not in (2, 3):
        raise InputError(f"image_size applies to images, but the examples of {dataset.name} have shape {shape}.")
    if len(shape) == 3 and shape[0] <= _MOST_CHANNELS < shape[2]:
        raise InputError(
            f"The images of {dataset.name} have shape {shape}, so their channels come first, but image_size needs "
            "channels last. Use x.transpose(0, 2, 3, 1)."
        )
    if shape[:2] == size:
        return dataset
    if dataset.y is not dataset.x and any(
        y.shape[1:3] == shape[:2] for y in leaves((dataset.y, dataset.sample_weight))
    ):
        raise InputError(f"image_size would resize {dataset.name}'s inputs but not its targets. Resize both first.")
    name, growth = "{} at {}×{}".format(dataset.name, *size), math.prod(size) / math.prod(shape[:2])
    at_once = math.ceil(_FLOATS_AT_ONCE / (math.prod(shape) * max(growth, 1)))

    def resized_pieces(x: np.ndarray) -> Iterator[np.ndarray]:
        for start in range(0, len(x), at_once):
            piece = x[start : start + at_once]
            # A GPU's memory is for the workers.
            with tf.device("CPU:0"):
                resized = resize_images(tf.constant(piece.reshape(len(piece), *shape[:2], -1)), size)
            yield resized.numpy().reshape(-1, *size, *shape[2:])

    x, x_test = (
        read_only(collect(resized_pieces(part), (len(part), *size, *shape[2:]), part.dtype, name))
        for part in (dataset.x, dataset.x_test)
    )
    y, y_test = (x, x_test) if dataset.y is dataset.x else (dataset.y, dataset.y_test)
    note = "Images were resized from {}×{} to {}×{}.".format(*shape[:2], *size)
    return replace(dataset, x=x, y=y, x_test=x_test, y_test=y_test, notes=(note, *dataset.notes))
