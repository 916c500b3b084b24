"""The user's choice of where a study runs."""

from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from nlrelu_tf.errors import InputError, one_of, whole_number
from nlrelu_tf.execution.gpus import visible_gpus, why_unusable

_MOST_LOGICAL_CPUS = 64


@dataclass(frozen=True)
class Hardware:
    """The user's choices. All None means local workers on the GPUs, or else on the cores."""

    workers: int | None = None
    strategy: Any = None
    logical_cpus: int | None = None
    scheduler: str | None = None
    executor: Executor | None = None
    device: str | None = None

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
        if self.device is not None:
            object.__setattr__(self, "device", one_of("device", self.device, ["cpu", "gpu"]))
            self._check_device()

    def _check_device(self) -> None:
        if self.strategy is not None:
            raise InputError("device and strategy conflict: each decides where runs are trained.")
        if self.device == "cpu" and self.in_process and visible_gpus():
            raise InputError("device='cpu' can't hide this process's GPU from its own threads. Leave out executor.")
        if self.device == "gpu" and not (self.is_local or self.in_process):
            raise InputError("device='gpu' applies only to this machine. Other workers use a GPU if they have one.")
        if self.device == "gpu" and not visible_gpus():
            raise InputError(f"device='gpu' found no GPU. {why_unusable() or ''}".strip())

    @property
    def mirrored(self) -> bool:
        return isinstance(self.strategy, str)

    @property
    def in_process(self) -> bool:
        """Whether runs train in the caller's own process."""
        return isinstance(self.executor, ThreadPoolExecutor) or not (self.strategy is None or self.mirrored)

    @property
    def is_local(self) -> bool:
        """Whether runs train in worker processes that the study starts."""
        return self.scheduler is None and self.executor is None and not self.in_process

    @property
    def gpus(self) -> list[str]:
        """Those of this machine that runs may use."""
        return [] if self.logical_cpus or self.device == "cpu" else visible_gpus()
