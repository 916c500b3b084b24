"""Checks arrays of numbers, and chooses the type that they are kept in."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nlrelu_tf.data.cache import CacheFolder
from nlrelu_tf.data.storage import PIECE_BYTES, collect, pieces, row_bytes
from nlrelu_tf.errors import InputError

# Images with values beyond this haven't been scaled or standardised yet.
RAW_PIXELS_FROM = 32
_WHITE, _NEARLY_WHITE = 255, 250
_SMALLEST_SIDE = 4
_SCALE_SAMPLE = 500
_OTHER_SCALE = 10


def read_numbers(values: Any, name: str) -> np.ndarray:
    """An array of at least one example. It may share the caller's memory."""
    if hasattr(values, "toarray"):
        raise InputError(f"{name} is a sparse matrix. Give {name}.toarray().")
    try:
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype == object else array
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} must be numbers, with one shape for all examples: {error}") from error
    if array.dtype.kind not in "biuf" or array.ndim == 0:
        raise InputError(f"{name} must be an array of numbers. Received: dtype={array.dtype}, shape={array.shape}")
    if array.size == 0:
        raise InputError(f"{name} is empty. Received: shape={array.shape}")
    return array


def kept_type(*dtypes: np.dtype) -> np.dtype:
    """Integers stay exact, in a type that TensorFlow computes with. All else is float32."""
    if all(dtype == np.uint8 for dtype in dtypes):
        return np.dtype(np.uint8)
    if all(dtype.kind in "iu" for dtype in dtypes):
        return np.dtype(np.int32 if all(np.can_cast(dtype, np.int32) for dtype in dtypes) else np.int64)
    return np.dtype(np.float32)


def convert(rows: np.ndarray, dtype: np.dtype, name: str, start: int = 0) -> np.ndarray:
    """`rows` as `dtype`, all finite. They are the examples of `name` from `start` on."""
    if dtype.kind != "f":
        return rows.astype(dtype, copy=False)
    with np.errstate(over="ignore"):
        # Adding zero makes −0 into 0, so that equal examples have equal bytes.
        rows = rows.astype(dtype, copy=False) + dtype.type(0)
    finite = np.isfinite(rows)
    if not finite.all():
        first = start + np.argmin(finite.reshape(len(rows), -1).all(axis=1))
        raise InputError(f"{name} holds NaN, infinity or a value beyond float32, first in example {first}.")
    return rows


def join(splits: dict[str, np.ndarray], dtype: np.dtype | None = None, folder: CacheFolder | None = None) -> np.ndarray:
    """A checked copy of the splits, end to end, so that later changes to the caller's arrays can't alter a study."""
    (first_name, first), *others = splits.items()
    for name, array in others:
        if without_unit_axes(array) != without_unit_axes(first):
            raise InputError(f"Examples have shape {first.shape[1:]} in {first_name} but {array.shape[1:]} in {name}.")
    kept = dtype or kept_type(*(array.dtype for array in splits.values()))

    def converted() -> Iterator[np.ndarray]:
        for name, array in splits.items():
            start = 0
            for piece in pieces(array):
                yield convert(piece, kept, name, start).reshape(-1, *first.shape[1:])
                start += len(piece)

    return collect(converted(), (sum(map(len, splits.values())), *first.shape[1:]), kept, first_name, folder)


def join_inputs(splits: dict[str, np.ndarray]) -> np.ndarray:
    x = join(splits, np.dtype(np.uint8) if are_bytes_in_a_wider_type(*splits.values()) else None)
    require_one_scale(splits)
    return x[:, None] if x.ndim == 1 else x


def without_unit_axes(array: np.ndarray) -> tuple[int, ...]:
    return tuple(size for size in array.shape[1:] if size != 1)


def are_raw_pixels(x: np.ndarray) -> bool:
    """Whether one input holds 8-bit pixels, which nobody has scaled."""
    if x.dtype == np.uint8:
        if _is_image_shaped(x):
            return any(piece.max() > RAW_PIXELS_FROM for piece in pieces(x))
        return row_bytes(x) >= _SMALLEST_SIDE**2 and any(piece.max() >= _NEARLY_WHITE for piece in pieces(x))
    # Resizing leaves fractions, as in Keras's image_dataset_from_directory.
    has_channels = x.ndim == 4 and x.shape[-1] in (1, 3, 4)
    return x.dtype.kind == "f" and has_channels and _is_image_shaped(x) and _fills_a_byte(pieces(x), whole=False)


def are_bytes_in_a_wider_type(*splits: np.ndarray) -> bool:
    """Whether these are images that uint8 holds exactly."""
    if all(array.dtype == np.uint8 for array in splits) or not _is_image_shaped(splits[0]):
        return False
    return _fills_a_byte((piece for array in splits for piece in pieces(array)), whole=True)


def _is_image_shaped(x: np.ndarray) -> bool:
    return sum(size >= _SMALLEST_SIDE for size in x.shape[1:]) >= 2


def _fills_a_byte(parts: Iterator[np.ndarray], *, whole: bool) -> bool:
    largest = 0
    for part in parts:
        largest = max(largest, part.max())
        if not (part.min() >= 0 and largest <= _WHITE) or (whole and (part.astype(np.uint8) != part).any()):
            return False
    return bool(largest > RAW_PIXELS_FROM)


def require_one_scale(splits: dict[str, np.ndarray]) -> None:
    """Refuses splits of which one was scaled and another wasn't."""
    if len(splits) == 1:
        return
    samples = {name: np.abs(sample_rows(array, _SCALE_SAMPLE).astype(np.float64)) for name, array in splits.items()}
    sizes = {name: np.quantile(sample.mean(axis=1), (0.1, 0.9)) for name, sample in samples.items()}
    small, large = min(sizes, key=lambda name: sizes[name][1]), max(sizes, key=lambda name: sizes[name][0])
    if 0 < _OTHER_SCALE * sizes[small][1] < sizes[large][0]:
        raise InputError(
            f"{large} holds values up to {samples[large].max():g}, but {small} only up to {samples[small].max():g}, "
            "as if it were already scaled. Scale both or neither."
        )


def sample_rows(array: np.ndarray, most: int) -> np.ndarray:
    """Flat copies of a few examples, drawn at random with a fixed seed."""
    count = min(most, len(array), max(16, 2 * PIECE_BYTES // row_bytes(array)))
    rows = np.sort(np.random.default_rng(0).choice(len(array), count, replace=False))
    return array[rows].reshape(count, -1)
