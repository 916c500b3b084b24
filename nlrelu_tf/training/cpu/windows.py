"""Sliding windows as slices, which XLA fuses with the work around them."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_optimization_barrier


@dataclass(frozen=True)
class Axis:
    """How a window slides along one axis, by TensorFlow's rules for padding."""

    size: int
    window: int
    stride: int
    padding: str

    @property
    def outputs(self) -> int:
        return math.ceil((self.size if self.padding == "same" else self.size - self.window + 1) / self.stride)

    @property
    def _total_padding(self) -> int:
        return max((self.outputs - 1) * self.stride + self.window - self.size, 0)

    @property
    def before(self) -> int:
        return self._total_padding // 2

    @property
    def after(self) -> int:
        return self._total_padding - self.before

    @property
    def live_taps(self) -> range:
        """The places in the window from the first to the last that ever sees more than padding."""
        return range(max(0, self.before - (self.outputs - 1) * self.stride), min(self.window, self.before + self.size))


def axis_taps(x: tf.Tensor, axis: Axis, dimension: int, fill: float = 0) -> list[tf.Tensor]:
    """For each live place in the window, what it sees at every output position along `dimension`."""
    taps, stride = axis.live_taps, axis.stride
    # Splitting the axis into phases leaves only plain slices, whose gradients are far cheaper than strided ones'.
    groups = axis.outputs + (len(taps) - 1) // stride
    lead = axis.before - taps[0]
    trail = groups * stride - lead - axis.size
    if lead or trail > 0:
        paddings = [[lead, max(trail, 0)] if number == dimension else [0, 0] for number in range(x.shape.rank)]
        x = tf.pad(x, paddings, constant_values=tf.constant(fill, x.dtype))

    def cut(x: tf.Tensor, start: int, length: int) -> tf.Tensor:
        return x if length == x.shape[dimension] else x[(slice(None),) * dimension + (slice(start, start + length),)]

    phases = [cut(x, 0, groups * stride)]
    if stride > 1:
        shape = [*x.shape[:dimension], groups, stride, *x.shape[dimension + 1 :]]
        phases = tf.unstack(tf.reshape(phases[0], shape), axis=dimension + 1)
    return [cut(phases[tap % stride], tap // stride, axis.outputs) for tap in range(len(taps))]


def window_taps(x: tf.Tensor, rows: Axis, columns: Axis, fill: float = 0) -> list[tf.Tensor]:
    """The same over the first two dimensions, row by row."""
    return [tap for row in axis_taps(x, rows, 0, fill) for tap in axis_taps(row, columns, 1, fill)]


def max_pool(x: tf.Tensor, rows: Axis, columns: Axis) -> tf.Tensor:
    """Pools the first two dimensions. As in TensorFlow's own pooling, a tie's gradient goes to the first."""
    if rows.window <= rows.stride and columns.window <= columns.stride:
        return functools.reduce(tf.maximum, window_taps(x, rows, columns, fill=-math.inf))
    # Overlapping windows share work if the axes take turns.
    for axis, dimension in ((columns, 1), (rows, 0)):
        x = functools.reduce(tf.maximum, map(materialize, axis_taps(x, axis, dimension, fill=-math.inf)))
    return x


@tf.custom_gradient
def materialize(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    """Stops XLA from fusing element-wise work with a change of shape, which would leave it unvectorised."""
    return xla_optimization_barrier([x])[0], lambda gradient: xla_optimization_barrier([gradient])[0]
