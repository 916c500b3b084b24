"""How much memory this machine has for data and runs."""

from pathlib import Path

import psutil

from nlrelu_tf.errors import InputError

_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
# The caller, a worker, and TensorFlow inside that worker each hold the data.
_COPIES_OF_DATA = 3


def total_memory() -> int:
    """In bytes, within a container's limit if there is one."""
    limits = (path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists())
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])


def gigabytes(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB"


def largest_dataset() -> int:
    return total_memory() // _COPIES_OF_DATA


def require_room(size: int, what: str, advice: str = "Use fewer or smaller examples.") -> None:
    if size > largest_dataset():
        raise InputError(
            f"{what} is too large for memory: it takes {gigabytes(size)}, and the limit on this machine is "
            f"{gigabytes(largest_dataset())}, a third of its memory. {advice}"
        )
