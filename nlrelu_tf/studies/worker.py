"""What runs inside a worker, wherever that is."""

import contextlib
import functools
import gc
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

from nlrelu_tf.analysis.diagnostics import diagnose
from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.training.loop import CHECKPOINT_SECONDS, Batches, train_run
from nlrelu_tf.training.spec import RunResult, RunSpec
from nlrelu_tf.training.step import Progress
from nlrelu_tf.training.trainer import Trainer

_DIAGNOSED_EXAMPLES = 500
_MEASURED_SECONDS = 1.0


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
        self._trainer: Trainer | None = None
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

    def trainer(self, spec: RunSpec, strategy: Any) -> Trainer:
        wanted = (spec.program, strategy or tf.distribute.get_strategy())
        if self._trainer is None or (self._trainer.spec.program, self._trainer.strategy) != wanted:
            self.drop_trainer()
            self._trainer = Trainer(spec, self.datasets[spec.data], strategy)
        return self._trainer

    def drop_trainer(self) -> None:
        if self._trainer is not None:
            self._trainer = None
            gc.collect()


_WORKBENCH = _Workbench()
_DATASETS_KEPT = 2


def run_job(job: Job | bytes, dataset: Dataset | None, strategy: Any = None) -> Reply:
    """Never raises: an exception becomes a result with the status `error`."""
    with _WORKBENCH.lock:
        try:
            # The parent pickles a job by value, so that classes from a notebook or a script can come along.
            reply = _run(cloudpickle.loads(job) if isinstance(job, bytes) else job, dataset, strategy)
        except Exception as error:
            _WORKBENCH.drop_trainer()
            message = " ".join(str(error).split())
            reply = Reply(RunResult.failure(f"{type(error).__name__}: {message[:600]}"))
    return replace(reply, memory=psutil.Process().memory_info().rss)


def release_memory() -> None:
    """For a study that ran inside the caller's process."""
    with _WORKBENCH.lock:
        _WORKBENCH.drop_trainer()
        _WORKBENCH.datasets.clear()


def _run(job: Job, dataset: Dataset | None, strategy: Any) -> Reply:
    spec, datasets = job.spec, _WORKBENCH.datasets
    if dataset is not None:
        datasets[spec.data] = dataset
        for old in [key for key in datasets if key != spec.data][: 1 - _DATASETS_KEPT]:
            del datasets[old]
    if spec.data not in datasets:
        return Reply(None)
    began = time.perf_counter()
    trainer = _WORKBENCH.trainer(spec, strategy or _WORKBENCH.strategy(job.devices))
    if job.only_measure:
        return Reply(RunResult("ok", _measure(trainer, spec, began)))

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
    result = train_run(trainer, spec, checkpoint, report, interval)
    if not nearby:
        checkpoint.unlink(missing_ok=True)
    health = _activation_health(trainer) if spec.diagnose and result.status != "diverged" else {}
    weights = [weight.numpy() for weight in trainer.model.weights] if job.return_weights else None
    return Reply(replace(result, values={**result.values, **health, **_set_up(trainer)}), weights)


def _measure(trainer: Trainer, spec: RunSpec, began: float) -> dict[str, float]:
    data = trainer.dataset
    training = data.partition(spec.folds, spec.fold)[0]
    rows = Batches(training, spec.batch_size, spec.seed).at(0)[0]
    # With a rate of 0 the loss stays finite, so every step is really taken.
    trainer.start(replace(spec, learning_rate=0.0), rows)
    trainer.train(rows, 0, 1, Progress())
    trainer.evaluate(data.x, data.y, training[:1])
    ready, steps = time.perf_counter(), 0
    while time.perf_counter() - ready < _MEASURED_SECONDS:
        steps += trainer.train(rows, 0, min(len(rows), steps + 1), Progress())[0]
    return {
        "compile_seconds": ready - began,
        "step_seconds": (time.perf_counter() - ready) / steps,
    }


def _activation_health(trainer: Trainer) -> dict[str, float]:
    if not any(map(trainer.spec.network.is_studied, trainer.model.layers)):
        return {}
    x = trainer.dataset.x
    table = diagnose(trainer.model, trainer.feed(x[:: max(1, len(x) // _DIAGNOSED_EXAMPLES)]).numpy())
    return {
        "dead_fraction": float(table["dead_fraction"].mean()),
        "bias_shift": float(table["mean"].abs().mean()),
        "variance_spread": float(table["variance_spread"].iloc[0]),
    }


def _set_up(trainer: Trainer) -> dict[str, Any]:
    gpus = tf.config.get_visible_devices("GPU")
    device = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "GPU") if gpus else processor_name()
    return {
        "machine": f"{platform.system()} {platform.machine()}, {device}",
        "threads": tf.config.threading.get_intra_op_parallelism_threads() or os.cpu_count(),
        "replicas": trainer.strategy.num_replicas_in_sync,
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
