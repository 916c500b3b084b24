"""A study's temporary folder, which holds its runs' progress and may hold a copy of its data."""

import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import filelock

from nlrelu_tf.execution import kept

_PREFIX, _LOCK = "nlrelu-", "in-use-by-a-study"
# A lock's file exists a moment before it is held.
_YOUNG_SECONDS = 60


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """It is removed however the block ends, or after a kill or a power cut, by the next study."""
    with _exit_on_sigterm():
        _remove_abandoned()
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
        try:
            with filelock.FileLock(folder / _LOCK):
                yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            if folder.exists():
                # Windows can't delete the data while a worker has it mapped.
                kept.end_workers()
                shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        # These errors cover a folder that isn't a study's, is another user's, or is in use.
        with suppress(OSError):
            if not folder.is_symlink() and time.time() - (folder / _LOCK).stat().st_mtime > _YOUNG_SECONDS:
                with filelock.FileLock(folder / _LOCK, timeout=0):
                    pass
                shutil.rmtree(folder)


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """By default SIGTERM, which ends a Slurm job or a container, would skip all cleaning up."""

    def leave(number: int, frame: Any) -> NoReturn:
        raise SystemExit(128 + number)

    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
