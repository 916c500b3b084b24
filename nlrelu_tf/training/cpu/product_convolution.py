"""Convolutions as matrix products, which a CPU does at nearly its peak rate, with fewer multiplications.

A transform turns a convolution into point-wise products. Over many channels each of those is a matrix product, and
TensorFlow's own differentiation gives equally cheap gradients.

Maps here have the layout (height, width, batch, channels), so that every step is a product of contiguous matrices.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from nlrelu_tf.training.cpu.transforms import PlaneTransform, plane_transforms
from nlrelu_tf.training.cpu.windows import Axis, axis_taps, window_taps

_FEWEST_CHANNELS = 8
_MOST_SCRATCH, _MOST_WASTEFUL_SCRATCH = 2**27, 2**24
# Costs count multiply-adds at the peak rate. Fixed figures, unlike timings, give the same choice on every run.
_COST_OF_MOVING_A_FLOAT = 20
_SLOWNESS_OF_THIN_PRODUCTS = 1.5


@dataclass(frozen=True)
class ConvolutionPlan:
    """A way to convolve maps of one shape with a kernel, and its cost relative to the textbook's multiply-adds."""

    relative_cost: float
    scratch_floats: int
    convolve: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def _apply(matrices: np.ndarray, x: tf.Tensor) -> tf.Tensor:
    """A matrix, or a stack of them, times `x`."""
    # Left to broadcast one matrix over a stack, XLA would transpose `x` there and back.
    return tf.matmul(tf.constant(matrices, x.dtype), tf.reshape(x, [*matrices.shape[:-2], matrices.shape[-1], -1]))


def _by_transform(transform: PlaneTransform, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    points, tiles = len(transform.kernel), transform.row_tiles
    lines = len(transform.row_inputs) // tiles
    _, width, batch, channels = x.shape
    filters = kernel.shape[3]
    weights = tf.reshape(_apply(transform.kernel, kernel), [points, channels, filters])
    # Tiles of rows join the batch, so that the points of both axes end up side by side.
    y = tf.transpose(tf.reshape(_apply(transform.row_inputs, x), [lines, tiles, width, -1]), [0, 2, 1, 3])
    y = tf.matmul(tf.reshape(_apply(transform.column_inputs, y), [points, -1, channels]), weights)
    y = tf.reshape(_apply(transform.column_outputs, y), [lines, -1, tiles, batch * filters])
    y = _apply(transform.row_outputs, tf.transpose(y, [0, 2, 1, 3]))
    return tf.reshape(y, [len(transform.row_outputs), -1, batch, filters])


def _transformed_size(transform: PlaneTransform) -> int:
    """The floats that one channel of one example becomes."""
    groups, points, _ = transform.column_inputs.shape
    return groups * points * transform.row_tiles


def _transform_cost(transform: PlaneTransform, width: int, batch: int, channels: int, filters: int) -> float:
    size, halfway = _transformed_size(transform), len(transform.row_inputs) * width
    products = transform.row_inputs.size * width + transform.column_inputs.size * transform.row_tiles
    moved = size + halfway * (2 if transform.row_tiles > 1 else 1)
    per_map = _SLOWNESS_OF_THIN_PRODUCTS * products + _COST_OF_MOVING_A_FLOAT * moved
    per_kernel = _SLOWNESS_OF_THIN_PRODUCTS * transform.kernel.size + 2 * _COST_OF_MOVING_A_FLOAT * len(
        transform.kernel
    )
    transforms = batch * (channels + filters) * per_map + channels * filters * per_kernel
    # A training step does the main product three times, and each transform twice.
    return batch * size * channels * filters + transforms * 2 / 3


def _by_patches(rows: Axis, columns: Axis, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """One product of gathered patches, without the taps that see only padding."""
    live = kernel[rows.live_taps.start : rows.live_taps.stop, columns.live_taps.start : columns.live_taps.stop]
    weights = tf.reshape(live, [-1, kernel.shape[-1]])
    if x.shape[3] >= _FEWEST_CHANNELS:
        patches = tf.concat(window_taps(x, rows, columns), axis=-1)
        y = tf.matmul(tf.reshape(patches, [-1, weights.shape[0]]), weights)
    else:
        # So few channels make rows too short to copy quickly, so let the batch run fastest.
        strips = tf.stack(axis_taps(tf.transpose(x, [3, 0, 1, 2]), columns, 2))
        patches = tf.stack(axis_taps(strips, rows, 2))
        y = tf.matmul(tf.reshape(patches, [weights.shape[0], -1]), weights, transpose_a=True)
    return tf.reshape(y, [rows.outputs, columns.outputs, -1, kernel.shape[-1]])


@functools.cache
def plan_convolution(rows: Axis, columns: Axis, batch: int, channels: int, filters: int) -> ConvolutionPlan | None:
    """The cheapest way to convolve such maps, or None for large ones that TensorFlow's own kernel does better."""
    positions = batch * rows.outputs * columns.outputs
    textbook = positions * rows.window * columns.window * channels * filters
    taps = len(rows.live_taps) * len(columns.live_taps)
    gathered = positions * taps * channels if taps > 1 else 0
    cost = positions * taps * channels * filters + 2 * _COST_OF_MOVING_A_FLOAT * gathered
    plans = [ConvolutionPlan(cost / textbook, gathered, functools.partial(_by_patches, rows, columns))]
    for transform in plane_transforms(rows, columns) if channels >= _FEWEST_CHANNELS else ():
        floats = batch * _transformed_size(transform) * max(channels, filters)
        relative_cost = _transform_cost(transform, columns.size, batch, channels, filters) / textbook
        plans.append(ConvolutionPlan(relative_cost, floats, functools.partial(_by_transform, transform)))
    best = min(plans, key=lambda plan: plan.relative_cost)
    wasteful = best.relative_cost > 2 and channels >= _FEWEST_CHANNELS
    return best if best.scratch_floats <= (_MOST_WASTEFUL_SCRATCH if wasteful else _MOST_SCRATCH) else None
