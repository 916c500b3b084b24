"""Has the system fetch examples from disk while earlier ones are still being trained on."""

import mmap
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from nlrelu_tf.data.nests import Nest, leaves
from nlrelu_tf.data.storage import Location, base_of, row_bytes
from nlrelu_tf.machine import total_memory

_LARGE_BYTES = 1 << 30


class ReadAhead:
    """Call it with the indices of examples that will soon be gathered from `arrays`. It doesn't wait for them.

    Without it, each example that isn't in memory stops the run, and drags in hundreds of kilobytes around it.
    It does nothing for small data, which soon lies in memory whole, or on Windows.
    """

    def __init__(self, arrays: Nest):
        # Starting a read takes time too, since the system must find room for it. The thread starts on first use.
        self._thread = ThreadPoolExecutor(1)
        self._maps: list[tuple[mmap.mmap, int, int]] = []
        for array in leaves(arrays) if hasattr(mmap, "MADV_WILLNEED") else ():
            # Asking takes a system call for each example, which is worth it for large ones.
            is_worth_it = array.nbytes >= _LARGE_BYTES and row_bytes(array) >= mmap.PAGESIZE
            if Location.of(array) and (is_worth_it or array.nbytes > total_memory() / 2):
                mapping = base_of(array).base
                start = array.ctypes.data - np.frombuffer(mapping, np.uint8).ctypes.data
                self._maps.append((mapping, start, row_bytes(array)))

    def __call__(self, indices: np.ndarray) -> None:
        if self._maps:
            self._thread.submit(self._ask, indices)

    def _ask(self, indices: np.ndarray) -> None:
        for mapping, start, size in self._maps:
            for offset in (start + indices.ravel().astype(np.int64) * size).tolist():
                into_page = offset % mmap.PAGESIZE
                mapping.madvise(mmap.MADV_WILLNEED, offset - into_page, into_page + size)
