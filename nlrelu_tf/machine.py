"""What this process may use of its machine."""

import os
from pathlib import Path

import psutil

_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def total_memory() -> int:
    """In bytes, within a container's limit if there is one."""
    limits = (path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists())
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])


def gigabytes(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB"


def cache_folder() -> Path:
    """The user's own folder for what can be made again."""
    if named := os.environ.get("NLRELU_CACHE"):
        return Path(named).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nlrelu-tf"
