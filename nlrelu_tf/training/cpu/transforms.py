"""The fixed matrices with which Winograd's and Fourier's algorithms save multiplications in a convolution.

Along one axis, a convolution is `outputs @ ((kernel_map @ kernel) * (inputs @ signal))`: three matrices and a
point-wise product. All of them are real.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from nlrelu_tf.training.cpu.windows import Axis

# More points than these and infinity would cost float32 too much accuracy.
_WINOGRAD_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
_WINOGRAD_TILES = (2, 3, 4)
_LARGEST_SIDE = 256
# Beyond this the transforms cost more than they save, and their matrices grow with the cube of the side.
_LARGEST_PLANE_FOURIER_SIDE = 64

# One point's weights on the signal, on the kernel and on the outputs.
_Point = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class PlaneTransform:
    """Transforms a map down its rows, and then each group of the resulting rows along its columns.

    Attributes:
        row_inputs: (group × row in the group × tile, height). `row_outputs` has the transposed layout.
        column_inputs: (group, point × tile, row in the group × width). `column_outputs` has the last two swapped.
        kernel: (group × point, tap).
    """

    row_inputs: np.ndarray
    column_inputs: np.ndarray
    kernel: np.ndarray
    column_outputs: np.ndarray
    row_outputs: np.ndarray
    row_tiles: int = 1


@dataclass(frozen=True)
class _Line:
    """One axis's matrices. Rows of `inputs` and columns of `outputs` run over (point, tile)."""

    inputs: np.ndarray
    kernel: np.ndarray
    outputs: np.ndarray

    @classmethod
    def of(cls, points: list[_Point]) -> "_Line":
        inputs, kernel, outputs = map(np.array, zip(*points, strict=True))
        return cls(inputs, kernel, outputs.T)


def plane_transforms(rows: Axis, columns: Axis) -> list[PlaneTransform]:
    """Every known transform that suits these axes."""
    transforms = [_axis_by_axis(*pair) for pair in product(_lines(rows), _lines(columns))]
    if transforms and max(rows.size, columns.size) <= _LARGEST_PLANE_FOURIER_SIDE:
        transforms.append(_plane_fourier(rows, columns))
    return transforms


def _lines(axis: Axis) -> list[_Line]:
    if axis.stride != 1 or axis.window == 1 or axis.size > _LARGEST_SIDE:
        return []
    tiles = [tile for tile in _WINOGRAD_TILES if tile + axis.window - 2 <= len(_WINOGRAD_POINTS)]
    return [_Line.of(_fourier(axis)), *(_winograd(axis, tile) for tile in tiles)]


def _axis_by_axis(rows: _Line, columns: _Line) -> PlaneTransform:
    groups = len(rows.kernel)
    inputs, outputs = (np.broadcast_to(matrix, (groups, *matrix.shape)) for matrix in (columns.inputs, columns.outputs))
    kernel = np.kron(rows.kernel, columns.kernel)
    return PlaneTransform(rows.inputs, inputs, kernel, outputs, rows.outputs, len(rows.inputs) // groups)


def _winograd(axis: Axis, tile: int) -> _Line:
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
    return _Line(unpadded, evaluate(axis.window), outputs[: axis.outputs].reshape(axis.outputs, -1))


def _waves(axis: Axis, even: bool = False) -> list[_Point]:
    """The complex Fourier transform, a point for each frequency."""
    # The padding on both sides can share the same zeros around the circle.
    period = axis.size + max(axis.before, axis.after)
    period += even and period % 2
    places = (-np.arange(axis.size), np.arange(axis.window) - axis.before, np.arange(axis.outputs))
    x, k, y = (np.exp(2j * np.pi / period * np.outer(np.arange(period), place)) for place in places)
    return list(zip(x, k, y / period, strict=True))


def _in_real_products(x: np.ndarray, k: np.ndarray, y: np.ndarray) -> list[_Point]:
    """Gauss's complex product in three real ones, counted twice for the mirrored frequency."""
    return [
        (x.real + x.imag, k.real, 2 * (y.real - y.imag)),
        (x.real, k.imag - k.real, -2 * y.imag),
        (x.imag, k.real + k.imag, -2 * y.real),
    ]


def _fourier(axis: Axis) -> list[_Point]:
    waves, points = _waves(axis), []
    for frequency, (x, k, y) in enumerate(waves[: len(waves) // 2 + 1]):
        points += [(x.real, k.real, y.real)] if 2 * frequency % len(waves) == 0 else _in_real_products(x, k, y)
    return points


def _plane_fourier(rows: Axis, columns: Axis) -> PlaneTransform:
    """Splits complex products only after both axes, which takes six real ones where axis by axis takes nine.

    A group is the real and imaginary parts of one frequency down the rows. The two real frequencies make the first.
    """
    waves, along = _waves(rows, even=True), _waves(columns)
    lowest, *between, highest = waves[: len(waves) // 2 + 1]
    row_inputs, row_outputs = [lowest[0].real, highest[0].real], [lowest[2].real, highest[2].real]
    real = [
        (np.kron(which, x), np.kron(row_kernel.real, k), np.kron(which, y))
        for which, (_, row_kernel, _) in zip(np.eye(2), (lowest, highest), strict=True)
        for x, k, y in _fourier(columns)
    ]
    blank = (0 * real[0][0], 0 * real[0][1], 0 * real[0][2])
    groups = [_Line.of(real + [blank] * (3 * len(along) - len(real)))]
    for row_x, row_kernel, row_y in between:
        row_inputs += [row_x.real, row_x.imag]
        row_outputs += [row_y.real, -row_y.imag]
        both = ((np.kron([1, 1j], x), np.kron(row_kernel, k), np.kron([1, -1j], y)) for x, k, y in along)
        groups.append(_Line.of([point for wave in both for point in _in_real_products(*wave)]))
    return PlaneTransform(
        np.array(row_inputs),
        np.array([group.inputs for group in groups]),
        np.concatenate([group.kernel for group in groups]),
        np.array([group.outputs for group in groups]),
        np.array(row_outputs).T,
    )
