"""Compiled programs on disk. XLA reads and writes them, each whole or not at all; this chooses where, and prunes."""

import hashlib
import os
import platform
from contextlib import suppress
from pathlib import Path
from typing import Any

from nlrelu_tf.errors import InputError
from nlrelu_tf.machine import cache_folder, processor_features, processor_name

FILE_PREFIX = "xla_compile_cache"
_FLAG = "--tf_xla_persistent_cache_directory"
# No GPU has been seen to read its programs back correctly.
_ONLY_FOR_THE_CPU = "--tf_xla_persistent_cache_device_types=CPU"
_DEFAULT_MEGABYTES = "1000"
# Counting small files as this large bounds their number, and so the time that pruning takes.
_LEAST_BYTES = 250_000


def most_bytes() -> int:
    megabytes = os.environ.get("NLRELU_PROGRAM_CACHE_MB", _DEFAULT_MEGABYTES)
    if not megabytes.isdecimal():
        raise InputError(f"NLRELU_PROGRAM_CACHE_MB must be a whole number. Received: {megabytes!r}")
    return int(megabytes) * 10**6


def folder_for(*details: Any) -> Path:
    """A folder for this processor and `details`. XLA names a program after its operations alone."""
    flags = sorted(item for item in os.environ.items() if item[0].startswith(("XLA_", "TF_XLA_", "TF_ENABLE_")))
    machine = (platform.system(), platform.machine(), processor_name(), processor_features())
    name = hashlib.sha256(repr((machine, flags, details)).encode()).hexdigest()[:16]
    return cache_folder().absolute() / "programs" / name


def use(folder: Path) -> bool:
    """Points XLA at `folder`, if it can be written. Call it before TensorFlow starts."""
    flags = os.environ.get("TF_XLA_FLAGS", "").strip()
    # The user may have chosen a folder, or named a file of flags.
    if not most_bytes() or _FLAG in flags or (flags and not flags.startswith("--")):
        return False
    try:
        # The files are machine code, so nobody else may write them.
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
    except OSError:
        return False
    quoted = str(folder).replace("\\", "\\\\").replace('"', '\\"')
    os.environ["TF_XLA_FLAGS"] = f'{flags} {_FLAG}="{quoted}" {_ONLY_FOR_THE_CPU}'.strip()
    return True


def clear(folder: Path) -> None:
    for path in folder.glob("*.pb"):
        with suppress(OSError):
            path.unlink()


def prune() -> None:
    """Deletes the programs that were used longest ago, until the rest are within the limit."""
    files = []
    for path in cache_folder().glob(f"programs/*/{FILE_PREFIX}*"):
        with suppress(OSError):
            status = path.stat()
            files.append((max(status.st_atime, status.st_mtime), status.st_mtime, status.st_size, path))
    room = most_bytes()
    for *_, size, path in sorted(files, reverse=True):
        room -= max(size, _LEAST_BYTES)
        if room < 0:
            with suppress(OSError):
                path.unlink()
