"""The folders of the data cache: who is using each, and when it goes.

Nothing here is renamed or changed once it is whole, since Windows forbids that for a mapped file. A process holds a
lock of its own in each folder that it uses. The system frees that lock however the process ends, so a folder with no
held lock is safe to remove.
"""

import os
import shutil
import time
import uuid
import weakref
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from nlrelu_tf.errors import InputError
from nlrelu_tf.machine import cache_folder

MANIFEST = "manifest.json"
ADVICE = "Set NLRELU_CACHE to another folder"
_KEPT_SECONDS = 30 * 24 * 3600
_FOLDERS = "nlrelu-*"


class CacheFolder:
    """A folder of the cache, which stays for as long as this object does.

    Args:
        source, version: What the folder holds. Other versions of the same source are removed once nobody uses them.
            Without them, it is a scratch folder, which goes with this object.
    """

    def __init__(self, source: str = "scratch", version: str | None = None):
        root = cache_folder().absolute() / "data"
        self.path = root / f"nlrelu-{source}-{version or uuid.uuid4().hex}"
        use = FileLock(self.path / f"{uuid.uuid4().hex}.use", thread_local=False)
        try:
            root.mkdir(parents=True, exist_ok=True)
            with FileLock(root / "sweep.lock"):
                self.path.mkdir(exist_ok=True)
                use.acquire()
                _sweep(root, f"nlrelu-{source}-")
        except OSError as error:
            raise InputError(f"The data cache {root} can't be written: {error}. {ADVICE}.") from error
        weakref.finalize(self, _leave, use, version is None, os.getpid())


def _leave(use: FileLock, is_scratch: bool, owner: int) -> None:
    if os.getpid() != owner:  # A forked child has only a copy of its parent's object.
        return
    use.release()
    path = Path(use.lock_file)
    with suppress(OSError):
        path.unlink()
    if is_scratch:
        shutil.rmtree(path.parent, ignore_errors=True)


def _sweep(root: Path, superseded: str) -> None:
    """Removes the unused folders that are unfinished, long unread, or named with the prefix `superseded`."""
    for folder in root.glob(_FOLDERS):
        with suppress(OSError):
            manifest = folder / MANIFEST
            is_current = manifest.exists() and time.time() - manifest.stat().st_mtime < _KEPT_SECONDS
            if (not is_current or folder.name.startswith(superseded)) and not any(map(_is_held, folder.glob("*.use"))):
                # The manifest goes first, so that what a kill leaves behind doesn't count as whole.
                manifest.unlink(missing_ok=True)
                shutil.rmtree(folder)


def _is_held(lock: Path) -> bool:
    try:
        with FileLock(lock, timeout=0):
            return False
    except Timeout:
        return True
