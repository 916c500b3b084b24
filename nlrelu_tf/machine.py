"""What this process may use of its machine."""

import math
import os
import platform
from pathlib import Path, PurePosixPath

import psutil

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_PROCESSORS = Path("/proc/cpuinfo")
# The files of a limit and its use, and the prefix of the lines in memory.stat, in cgroup v2 and in v1.
_MEMORY_FILES = (("memory.max", "memory.current", ""), ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"))


def total_memory() -> int:
    """In bytes, within the limits of a container, a Slurm job or a systemd unit."""
    limits = (_number(group / name) for group in _groups("memory") for name, _, _ in _MEMORY_FILES)
    return min([psutil.virtual_memory().total, *(limit for limit in limits if limit is not None)])


def available_memory() -> int:
    """The part of `total_memory` that can still be taken."""
    memory = psutil.virtual_memory()
    available = memory.available
    for group in _groups("memory"):
        for limit_name, use_name, prefix in _MEMORY_FILES:
            limit = _number(group / limit_name)
            if limit is not None and limit < memory.total:
                # A group's use includes its cached files, which the kernel drops before it kills.
                counts = dict(line.split() for line in _text(group / "memory.stat").splitlines())
                cached = sum(int(counts.get(f"{prefix}{name}", 0)) for name in ("active_file", "inactive_file"))
                available = min(available, limit - (_number(group / use_name) or 0) + cached)
    return max(available, 0)


def private_memory(process: psutil.Process) -> int:
    """What a process holds apart from libraries and mapped files, where the system tells them apart."""
    try:
        memory = process.memory_info()
    except psutil.Error:
        return 0
    return memory.rss - getattr(memory, "shared", 0)


def gigabytes(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB"


def allowed_cores() -> list[int]:
    """The cores that this process may run on."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def core_count() -> int:
    """How many cores this process can keep busy, which under a CPU quota is fewer than it may run on."""
    count = len(allowed_cores())
    for group in _groups("cpu"):
        quota = _text(group / "cpu.max") or f"{_text(group / 'cpu.cfs_quota_us')} {_text(group / 'cpu.cfs_period_us')}"
        allowed, _, period = quota.partition(" ")
        if allowed.isdigit():
            count = min(count, math.ceil(int(allowed) / int(period)))
    return count


def processor_name() -> str:
    return _processor_detail("model name") or platform.processor()


def processor_features() -> str:
    """The instruction sets, which a virtual machine may limit under one name."""
    return _processor_detail("flags") or _processor_detail("Features")


def cache_folder() -> Path:
    """The user's own folder for what can be made again."""
    if named := os.environ.get("NLRELU_CACHE"):
        return Path(named).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nlrelu-tf"


def _groups(controller: str) -> list[Path]:
    """The folders of this process's cgroup and of those around it, any of which may hold a limit."""
    folders = []
    for line in _text(_OWN_GROUPS).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, group = _GROUPS / controller if controllers else _GROUPS, PurePosixPath(name.lstrip("/"))
            folders += [root / each for each in (group, *group.parents)]
    return folders


def _processor_detail(name: str) -> str:
    lines = _text(_PROCESSORS).splitlines()
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), "")


def _number(path: Path) -> int | None:
    text = _text(path)
    return int(text) if text.isdigit() else None


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
