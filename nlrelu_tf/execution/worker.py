"""What runs inside a worker, wherever that is."""

import contextlib
import functools
import os
import platform
import threading
import time
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cloudpickle
import keras
import numpy as np
import psutil
import tensorflow as tf

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.execution.runner import Runner
from nlrelu_tf.training.loop import CHECKPOINT_SECONDS
from nlrelu_tf.training.result import RunResult
from nlrelu_tf.training.spec import RunSpec


@dataclass(frozen=True)
class Devices:
    """How a worker sets up TensorFlow. With 0 threads it leaves the count alone."""

    threads: int = 0
    mirrored: bool = False
    logical_cpus: int = 0


@dataclass(frozen=True)
class Job:
    """A run to train, or just to time.

    Attributes:
        scratch: A folder of the parent's for progress. A worker that can't see it is on another machine, and keeps
            its own checkpoints. When it vanishes, the study has been stopped.
    """

    spec: RunSpec
    devices: Devices
    scratch: Path
    checkpoint: Path
    return_weights: bool = False
    only_measure: bool = False


@dataclass(frozen=True)
class Reply:
    """Without a result, the worker asks for the job again with its data."""

    result: RunResult | None
    weights: list[np.ndarray] | None = None
    memory: int = 0


class _Workbench:
    """What a process keeps between jobs: its data sets and its latest compiled program."""

    def __init__(self) -> None:
        # Runs take turns, since a trace alters the model that it reads.
        self.lock = threading.Lock()
        self.datasets: dict[str, Dataset] = {}
        self.runner = Runner()
        self._mirrored: Any = None

    def strategy(self, devices: Devices) -> Any:
        # TensorFlow refuses once it has started, as in a user's own process. The record says what applied.
        with contextlib.suppress(RuntimeError):
            if devices.threads:
                tf.config.threading.set_intra_op_parallelism_threads(devices.threads)
                tf.config.threading.set_inter_op_parallelism_threads(0 if devices.mirrored else 1)
        if devices.mirrored and self._mirrored is None:
            if devices.logical_cpus:
                parts = [tf.config.LogicalDeviceConfiguration()] * devices.logical_cpus
                tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
            self._mirrored = tf.distribute.MirroredStrategy(
                tf.config.list_logical_devices("CPU" if devices.logical_cpus else "GPU")
            )
        return self._mirrored


_WORKBENCH = _Workbench()
_DATASETS_KEPT = 2


def run_job(job: Job | bytes, dataset: Dataset | None, strategy: Any = None) -> Reply:
    """Never raises: an exception becomes a result with the status `error`."""
    with _WORKBENCH.lock:
        try:
            # The parent pickles a job by value, so that classes from a notebook or a script can come along.
            reply = _run(cloudpickle.loads(job) if isinstance(job, bytes) else job, dataset, strategy)
        except Exception as error:
            _WORKBENCH.runner.release()
            message = " ".join(str(error).split())
            reply = Reply(RunResult.failure(f"{type(error).__name__}: {message[:600]}"))
    return replace(reply, memory=psutil.Process().memory_info().rss)


def release_memory() -> None:
    """For a study that ran inside the caller's process."""
    with _WORKBENCH.lock:
        _WORKBENCH.runner.release()
        _WORKBENCH.datasets.clear()


def _run(job: Job, dataset: Dataset | None, strategy: Any) -> Reply:
    spec, datasets = job.spec, _WORKBENCH.datasets
    if dataset is not None:
        datasets[spec.data] = dataset
        for old in [key for key in datasets if key != spec.data][: 1 - _DATASETS_KEPT]:
            del datasets[old]
    if spec.data not in datasets:
        return Reply(None)
    runner, strategy = _WORKBENCH.runner, strategy or _WORKBENCH.strategy(job.devices)
    if job.only_measure:
        return Reply(RunResult("ok", runner.measure(spec, datasets[spec.data], strategy)))

    nearby = job.scratch.is_dir()
    checkpoint = job.checkpoint if nearby else Path.home() / ".cache" / "nlrelu-tf" / job.checkpoint.name
    reported_at = 0.0

    def report(steps: float) -> None:
        nonlocal reported_at
        if nearby and time.perf_counter() - reported_at > 0.2:
            reported_at = time.perf_counter()
            if not job.scratch.is_dir():
                raise InterruptedError("The study was stopped.")
            with contextlib.suppress(OSError):
                (job.scratch / spec.key).write_text(str(steps))

    interval = float(os.environ.get("NLRELU_CHECKPOINT_SECONDS", CHECKPOINT_SECONDS))
    result = runner.train(spec, datasets[spec.data], strategy, checkpoint, report, interval)
    if not nearby:
        checkpoint.unlink(missing_ok=True)
    weights = runner.weights() if job.return_weights else None
    return Reply(replace(result, values={**result.values, **_set_up(strategy)}), weights)


def _set_up(strategy: Any) -> dict[str, Any]:
    gpus = tf.config.get_visible_devices("GPU")
    device = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "GPU") if gpus else processor_name()
    return {
        "machine": f"{platform.system()} {platform.machine()}, {device}",
        "threads": tf.config.threading.get_intra_op_parallelism_threads() or os.cpu_count(),
        "replicas": strategy.num_replicas_in_sync if strategy else 1,
        "versions": _versions(),
    }


@functools.cache
def _versions() -> str:
    libraries = f"nlrelu-tf {version('nlrelu-tf')}, TensorFlow {tf.__version__}, Keras {keras.version()}"
    return f"{libraries}, Python {platform.python_version()}"


def processor_name() -> str:
    details = Path("/proc/cpuinfo")
    lines = details.read_text().splitlines() if details.exists() else []
    return next(
        (line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.processor()
    )
