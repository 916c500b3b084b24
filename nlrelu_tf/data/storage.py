"""Arrays of any size: worked on a piece at a time, and kept in mapped files when memory is short."""

import math
import os
import shutil
import uuid
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nlrelu_tf.data.cache import ADVICE, CacheFolder
from nlrelu_tf.errors import InputError
from nlrelu_tf.machine import gigabytes, total_memory

PIECE_BYTES = 1 << 22
# What the data leaves of a disk, for results and for other programs.
_SPARE_BYTES = 1 << 27
# From here up, moving rows one at a time is as fast as copying them all at once.
_LARGE_ROW_BYTES = 1 << 12


def largest_in_memory() -> int:
    return total_memory() // 3


def row_bytes(array: np.ndarray) -> int:
    return math.prod(array.shape[1:]) * array.itemsize


def pieces(array: np.ndarray) -> Iterator[np.ndarray]:
    """Runs of rows that are small enough to copy."""
    rows = max(1, PIECE_BYTES // max(1, row_bytes(array)))
    return (array[start : start + rows] for start in range(0, len(array), rows))


def base_of(array: np.ndarray) -> Any:
    """The array that this one is a view of, or else itself."""
    return base_of(array.base) if isinstance(array.base, np.ndarray) else array


def require_disk(folder: Path, size: int, what: str) -> None:
    free = max(0, shutil.disk_usage(folder).free - _SPARE_BYTES)
    if size > free:
        raise InputError(
            f"{what} is too large for the disk: it takes {gigabytes(size)}, and {folder.parent} has room for "
            f"{gigabytes(free)}. {ADVICE}, make room, or use fewer or smaller examples (image_size, --image-size)."
        )


@dataclass(frozen=True)
class Location:
    """Where an array lies in a file."""

    path: str
    dtype: str
    shape: tuple[int, ...]
    offset: int = 0

    @classmethod
    def of(cls, array: np.ndarray) -> "Location | None":
        whole = base_of(array)
        if not (isinstance(whole, np.memmap) and whole.filename and whole.mode != "c" and array.flags.c_contiguous):
            return None
        offset = whole.offset + array.ctypes.data - whole.ctypes.data
        return cls(str(whole.filename), array.dtype.str, array.shape, offset)

    def open(self, keeping: CacheFolder | None = None, *, writable: bool = False) -> np.ndarray:
        """Maps the array. The folder `keeping` stays for as long as any view of it does."""
        mapped = np.memmap(self.path, self.dtype, "r+" if writable else "r", self.offset, self.shape)
        # The finaliser holds the folder until the map is closed. Windows can't remove its file any sooner.
        weakref.finalize(mapped.base, lambda folder: None, keeping)
        return np.asarray(mapped)


class ArrayFile:
    """A new file that grows by rows. Unlike a write to a map, this meets a full disk with an error, not a crash."""

    def __init__(self, folder: Path | CacheFolder, what: str):
        self._keeping = folder if isinstance(folder, CacheFolder) else None
        self._path = (folder.path if isinstance(folder, CacheFolder) else folder.absolute()) / f"{uuid.uuid4().hex}.bin"
        self._what = what
        self._location = Location(os.fspath(self._path), "", (0,))

    def append(self, rows: np.ndarray) -> None:
        count, *shape = self._location.shape if self._location.dtype else (0, *rows.shape[1:])
        if [size for size in shape if size != 1] != [size for size in rows.shape[1:] if size != 1]:
            raise InputError(
                f"The examples of {self._what} must have one shape. Received: {tuple(shape)} and {rows.shape[1:]}"
            )
        require_disk(self._path.parent, rows.nbytes, self._what)
        with self._path.open("ab") as file:
            file.write(np.ascontiguousarray(rows).data)
        self._location = Location(os.fspath(self._path), rows.dtype.str, (count + len(rows), *shape))

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)

    def open(self) -> np.ndarray:
        return self._location.open(self._keeping, writable=True)


def collect(
    parts: Iterable[np.ndarray], shape: tuple[int, ...], dtype: Any, what: str, folder: Path | CacheFolder | None = None
) -> np.ndarray:
    """A new array of the rows in `parts`. It lies in `folder` if there is one, and else in memory if it fits."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if folder is None and size <= largest_in_memory():
        array, start = np.empty(shape, dtype), 0
        for part in parts:
            array[start : start + len(part)] = part
            start += len(part)
        return array
    folder = folder or CacheFolder()
    require_disk(folder.path if isinstance(folder, CacheFolder) else folder, size, what)
    file = ArrayFile(folder, what)
    try:
        for part in parts:
            file.append(part.astype(dtype, copy=False))
    except BaseException:
        file.discard()
        raise
    return file.open()


def in_file(array: np.ndarray, folder: Path | CacheFolder) -> np.ndarray:
    """The array itself if it lies in a file, and else a copy in `folder`."""
    if not array.size or Location.of(array):
        return array
    return read_only(collect(pieces(array), array.shape, array.dtype, "The data", folder))


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def reorder(array: np.ndarray, order: np.ndarray) -> None:
    """`array[:] = array[order]`, without a second copy of a large array."""
    if row_bytes(array) < _LARGE_ROW_BYTES and array.nbytes <= largest_in_memory() // 2:
        array[:] = array.take(order, axis=0)
        return
    sources = order.tolist()
    for start in range(len(sources)):
        if sources[start] == start:
            continue
        first, place = array[start].copy(), start
        while (source := sources[place]) != start:
            array[place], sources[place] = array[source], place
            place = source
        array[place], sources[place] = first, place
