"""Where a study runs, and how many workers this machine can hold."""

import os
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import loky
import psutil
import tensorflow as tf

from nlrelu_tf.errors import InputError, one_of, whole_number
from nlrelu_tf.execution.planned import PlannedRun
from nlrelu_tf.machine import gigabytes, total_memory

_WORKER_BYTES = 3 * 2**29
_USABLE_SHARE = 0.85
# Weights, gradients, two Adam slots, transformed kernels, and a checkpoint on its way to disk.
_FLOATS_PER_PARAMETER = 9
# Each output, its gradient, and a transformed copy.
_FLOATS_PER_ACTIVATION = 3
_MOST_LOGICAL_CPUS = 64


@dataclass(frozen=True)
class Hardware:
    """The user's choices. All None means a local worker for each GPU, or else for each core."""

    workers: int | None = None
    strategy: Any = None
    logical_cpus: int | None = None
    scheduler: str | None = None
    executor: Executor | None = None

    def __post_init__(self) -> None:
        given = [name for name in ("scheduler", "executor", "strategy") if getattr(self, name) is not None]
        if len(given) > 1:
            raise InputError(f"{given[0]} and {given[1]} conflict: each decides where runs are trained.")
        if self.workers is not None:
            whole_number("workers", self.workers, high=10_000)
            if self.scheduler is not None or (self.strategy is not None and self.workers > 1):
                raise InputError(f"workers and {given[0]} conflict: {given[0]} decides how many runs train at once.")
        if self.executor is not None and not isinstance(self.executor, Executor):
            raise InputError(
                f"executor must be a concurrent.futures.Executor. Received: {type(self.executor).__name__}"
            )
        if self.logical_cpus is not None:
            whole_number("logical_cpus", self.logical_cpus, high=_MOST_LOGICAL_CPUS)
            if not self.mirrored:
                raise InputError("logical_cpus needs strategy='mirrored' (--strategy mirrored).")
        if self.mirrored:
            one_of("strategy", self.strategy, ["mirrored"])
            if self.logical_cpus is None and not visible_gpus():
                raise InputError(
                    "strategy 'mirrored' found no GPU. To try it without one, add logical_cpus=2 (--logical-cpus 2)."
                )
        elif self.strategy is not None and not isinstance(self.strategy, tf.distribute.Strategy):
            raise InputError(f"strategy must be 'mirrored' or a tf.distribute.Strategy. Received: {self.strategy!r}")

    @property
    def mirrored(self) -> bool:
        return isinstance(self.strategy, str)


@dataclass(frozen=True)
class Seat:
    """One local worker's share of the machine."""

    cores: list[int]
    gpus: list[str]


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them."""
    numbers = [int(device.name.rpartition(":")[2]) for device in tf.config.get_visible_devices("GPU")]
    names = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [names.split(",")[number] if names else str(number) for number in numbers]


def usable_cores() -> list[int]:
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(loky.cpu_count()))
    return allowed[: loky.cpu_count()]


def worker_memory(runs: Sequence[PlannedRun]) -> int:
    """An estimate of the bytes that a worker needs for the largest of these runs."""
    return _WORKER_BYTES + max(
        2 * run.material.dataset.nbytes
        + 4
        * (_FLOATS_PER_PARAMETER * run.size.parameters + _FLOATS_PER_ACTIVATION * run.size.activations * run.batch_size)
        for run in runs
    )


def local_seats(hardware: Hardware, runs: Sequence[PlannedRun], at_once: int) -> list[Seat]:
    """Shares out this machine for a whole study, of which `at_once` runs could train at the same time.

    Thread counts change rounding, so they follow from the plan and the machine's size. They never follow from the
    runs that are left or the memory that is free, which only limits how many of the seats are filled.
    """
    cores, gpus = usable_cores(), [] if hardware.logical_cpus else visible_gpus()
    need, room = worker_memory(runs), _USABLE_SHARE * total_memory()
    if need > room:
        raise InputError(
            f"One run needs about {gigabytes(need)} of memory, and this machine can spare {gigabytes(room)}. "
            "Use a smaller batch size, smaller images or a smaller network."
        )
    if hardware.strategy is not None:
        return [Seat(cores, gpus)]
    count = int(min(hardware.workers or at_once, at_once, len(gpus or cores), room // need))
    each = max(1, len(cores) // count)
    seats = [Seat([cores[(n * each + i) % len(cores)] for i in range(each)], gpus[n : n + 1]) for n in range(count)]
    return seats[: max(1, psutil.virtual_memory().available // need)]
