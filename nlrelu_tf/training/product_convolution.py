"""Convolutions as matrix products, which a CPU does at nearly its peak rate, with fewer multiplications.

Along one axis, a convolution is `outputs @ ((kernel_map @ kernel) * (inputs @ signal))`: three fixed matrices and a
point-wise product. Winograd's and Fourier's algorithms are two choices of those matrices. Over many channels the
point-wise product is a matrix product, and TensorFlow's own differentiation gives equally cheap gradients.

Maps here have the layout (height, width, batch, channels), so that every step is a product of contiguous matrices.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
import tensorflow as tf

from nlrelu_tf.training.windows import Axis, axis_taps, window_taps

# More points than these and infinity would cost float32 too much accuracy.
_WINOGRAD_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
_WINOGRAD_TILES = (2, 3, 4)
_LARGEST_TRANSFORMED_SIDE = 256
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


@dataclass(frozen=True)
class _Transform:
    """One axis's matrices. Rows of `inputs` and columns of `outputs` run over (point, tile)."""

    inputs: np.ndarray
    kernel: np.ndarray
    outputs: np.ndarray

    @property
    def points(self) -> int:
        return len(self.kernel)

    @property
    def tiles(self) -> int:
        return len(self.inputs) // self.points


def _winograd(axis: Axis, tile: int) -> _Transform:
    points = tile + axis.window - 1
    tiles = math.ceil(axis.outputs / tile)

    def evaluate(terms: int) -> np.ndarray:
        finite = np.vander(np.array(_WINOGRAD_POINTS[: points - 1], float), terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    inputs = np.zeros((points, tiles, tiles * tile + axis.window - 1))
    outputs = np.zeros((tiles * tile, points, tiles))
    for number in range(tiles):
        start = number * tile
        inputs[:, number, start : start + points] = np.linalg.inv(evaluate(points)).T
        outputs[start : start + tile, :, number] = evaluate(tile).T
    unpadded = inputs[:, :, axis.before : axis.before + axis.size].reshape(-1, axis.size)
    return _Transform(unpadded, evaluate(axis.window), outputs[: axis.outputs].reshape(axis.outputs, -1))


def _fourier(axis: Axis) -> _Transform:
    # The padding on both sides can share the same zeros around the circle.
    period = axis.size + max(axis.before, axis.after)
    products = []
    for frequency in range(period // 2 + 1):
        turn = 2j * np.pi * frequency / period
        x = np.exp(-turn * np.arange(axis.size))
        k = np.exp(turn * (np.arange(axis.window) - axis.before))
        y = np.exp(turn * np.arange(axis.outputs)) / period
        if 2 * frequency % period == 0:
            products.append((x.real, k.real, y.real))
        else:
            # Gauss's complex product in three real ones, counted twice for the mirrored frequency.
            products.append((x.real + x.imag, k.real, 2 * (y.real - y.imag)))
            products.append((x.real, k.imag - k.real, -2 * y.imag))
            products.append((x.imag, k.real + k.imag, -2 * y.real))
    inputs, kernel, outputs = map(np.array, zip(*products, strict=True))
    return _Transform(inputs, kernel, outputs.T)


def _transforms(axis: Axis) -> list[_Transform]:
    if axis.stride != 1 or axis.window == 1 or axis.size > _LARGEST_TRANSFORMED_SIDE:
        return []
    tiles = [tile for tile in _WINOGRAD_TILES if tile + axis.window - 2 <= len(_WINOGRAD_POINTS)]
    return [_fourier(axis), *(_winograd(axis, tile) for tile in tiles)]


def _apply(matrix: np.ndarray, x: tf.Tensor, *leading: int) -> tf.Tensor:
    """`matrix` times `x`, taken as a stack of `leading` matrices."""
    # Left to broadcast the matrix itself, XLA would transpose `x` there and back.
    stack = tf.constant(np.broadcast_to(matrix, (*leading, *matrix.shape)), x.dtype)
    return tf.matmul(stack, tf.reshape(x, [*leading, matrix.shape[1], -1]))


def _by_transform(rows: _Transform, columns: _Transform, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    points = rows.points * columns.points
    channels, filters = kernel.shape[2:]
    height, width = len(rows.outputs), len(columns.outputs)
    weights = tf.reshape(_apply(np.kron(rows.kernel, columns.kernel), kernel), [points, channels, filters])
    # Tiles of rows join the batch, so that the points of both axes end up side by side.
    y = tf.transpose(tf.reshape(_apply(rows.inputs, x), [rows.points, rows.tiles, x.shape[1], -1]), [0, 2, 1, 3])
    y = tf.matmul(tf.reshape(_apply(columns.inputs, y, rows.points), [points, -1, channels]), weights)
    y = tf.transpose(
        tf.reshape(_apply(columns.outputs, y, rows.points), [rows.points, width, rows.tiles, -1]), [0, 2, 1, 3]
    )
    return tf.reshape(_apply(rows.outputs, y), [height, width, -1, filters])


def _transform_cost(rows: _Transform, columns: _Transform, batch: int, channels: int, filters: int) -> float:
    tall, wide = len(rows.inputs), len(columns.inputs)
    height, width = rows.inputs.shape[1], columns.inputs.shape[1]
    moved = tall * (wide + width * (2 if rows.tiles > 1 else 1))
    per_map = _SLOWNESS_OF_THIN_PRODUCTS * tall * width * (height + wide) + _COST_OF_MOVING_A_FLOAT * moved
    taps = rows.kernel.shape[1] * columns.kernel.shape[1]
    per_kernel = rows.points * columns.points * (_SLOWNESS_OF_THIN_PRODUCTS * taps + 2 * _COST_OF_MOVING_A_FLOAT)
    transforms = batch * (channels + filters) * per_map + channels * filters * per_kernel
    # A training step does the main product three times, and each transform twice.
    return batch * tall * wide * channels * filters + transforms * 2 / 3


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
    for pair in product(_transforms(rows), _transforms(columns)) if channels >= _FEWEST_CHANNELS else ():
        floats = batch * len(pair[0].inputs) * len(pair[1].inputs) * max(channels, filters)
        relative_cost = _transform_cost(*pair, batch, channels, filters) / textbook
        plans.append(ConvolutionPlan(relative_cost, floats, functools.partial(_by_transform, *pair)))
    best = min(plans, key=lambda plan: plan.relative_cost)
    wasteful = best.relative_cost > 2 and channels >= _FEWEST_CHANNELS
    return best if best.scratch_floats <= (_MOST_WASTEFUL_SCRATCH if wasteful else _MOST_SCRATCH) else None
