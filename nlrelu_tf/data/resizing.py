"""Resizes images that are tensors or arrays."""

import math
from dataclasses import replace

import numpy as np
import tensorflow as tf

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.data.memory import require_room
from nlrelu_tf.errors import InputError

# TensorFlow resizes in float32, so the whole of a uint8 data set at once would take four times its room.
_FLOATS_AT_ONCE = 1 << 24


def resize_images(images: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    """One image or a batch, in its own type."""
    resized = tf.image.resize(images, size, antialias=True)
    return tf.saturate_cast(tf.round(resized), images.dtype) if images.dtype.is_integer else resized


def resize_dataset(dataset: Dataset, size: tuple[int, int]) -> Dataset:
    shape = dataset.input_shape
    if len(shape) not in (2, 3):
        raise InputError(f"image_size applies to images, but the examples of {dataset.name} have shape {shape}.")
    if shape[:2] == size:
        return dataset
    name, growth = "{} at {}×{}".format(dataset.name, *size), math.prod(size) / math.prod(shape[:2])
    require_room(round(dataset.nbytes * growth), name, "Give a smaller image_size (--image-size).")
    at_once = math.ceil(_FLOATS_AT_ONCE / (math.prod(shape) * max(growth, 1)))

    def resize(x: np.ndarray) -> np.ndarray:
        x = x.reshape(len(x), *shape[:2], -1)
        resized = np.empty((len(x), *size, x.shape[-1]), x.dtype)
        # A GPU's memory is for the workers.
        with tf.device("CPU:0"):
            for start in range(0, len(x), at_once):
                resized[start : start + at_once] = resize_images(tf.constant(x[start : start + at_once]), size)
        return resized.reshape(len(x), *size, *shape[2:])

    note = "Images were resized from {}×{} to {}×{}.".format(*shape[:2], *size)
    return replace(dataset, x=resize(dataset.x), x_test=resize(dataset.x_test), notes=(note, *dataset.notes))
