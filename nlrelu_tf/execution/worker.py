"""What runs inside a worker, wherever that is."""

import contextlib
import functools
import os
import pickle
import platform
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import keras
import numpy as np
import psutil
import tensorflow as tf
from tensorflow.python.framework import config as private_config

from nlrelu_tf import __version__
from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.execution import program_cache
from nlrelu_tf.execution.processes import WorkerSettings
from nlrelu_tf.execution.runner import Runner
from nlrelu_tf.machine import allowed_cores, cache_folder, private_memory, processor_name
from nlrelu_tf.training.loop import CHECKPOINT_SECONDS
from nlrelu_tf.training.result import RunResult
from nlrelu_tf.training.spec import RunSpec

STOP_FILE = "stopped"
# In TensorFlow 2.19, a loop that is read back from disk returns zeros, without an error.
CAN_LOAD_PROGRAMS = tuple(map(int, tf.__version__.split(".")[:2])) >= (2, 22)
_DATASETS_KEPT = 2
_REPORT_SECONDS = 0.2
_FIRST_TF32_GPU = (8, 0)


@dataclass(frozen=True)
class Job:
    """A run to train, or just to time. Its paths are text, since the worker's system may be another.

    Attributes:
        scratch: A folder of the parent's for progress. A worker that can't see it is on another machine, and keeps
            its own checkpoints. When it vanishes or gets a `STOP_FILE`, the study has been stopped.
    """

    spec: RunSpec
    scratch: str
    checkpoint: str
    return_weights: bool = False
    only_measure: bool = False


@dataclass(frozen=True)
class Reply:
    """Without a result, the worker asks for the job again with its data.

    Attributes:
        suspect: What else than the run itself may be behind an error.
    """

    result: RunResult | None
    weights: list[np.ndarray] | None = None
    memory: int = 0
    suspect: Literal["memory", "cache"] | None = None


class _State:
    """What a process keeps between jobs."""

    def __init__(self) -> None:
        # Runs take turns, since a trace alters the model that it reads.
        self.lock = threading.Lock()
        self.datasets: dict[str, Dataset] = {}
        self.runner = Runner()
        self.strategy: Any = None
        self.uses_cache = False
        self.programs_seen: set[str] = set()
        self.asks_for_determinism = False
        self.programs_without_determinism: set[str] = set()


_STATE = _State()


def set_up(settings: WorkerSettings) -> None:
    """Called once in a worker process, before TensorFlow starts. The caller's own process is never set up."""
    if settings.gpus is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(settings.gpus) or "-1"
    # This comes first, since XLA reads its flags when devices are first listed.
    _choose_cache(settings)
    if settings.gpus == ():
        # Apple's GPU doesn't heed that variable.
        tf.config.set_visible_devices([], "GPU")
    tf.config.threading.set_intra_op_parallelism_threads(settings.threads)
    tf.config.threading.set_inter_op_parallelism_threads(0 if settings.mirrored else 1)
    tf.config.experimental.enable_tensor_float_32_execution(settings.tf32)
    floatx, epsilon, image_data_format = settings.keras_config
    keras.config.set_floatx(floatx)
    keras.config.set_epsilon(epsilon)
    keras.config.set_image_data_format(image_data_format)
    _STATE.asks_for_determinism = bool(_gpu_details())

    if settings.logical_cpus:
        parts = [tf.config.LogicalDeviceConfiguration()] * settings.logical_cpus
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
    if settings.mirrored:
        devices = tf.config.list_logical_devices("CPU" if settings.logical_cpus else "GPU")
        _STATE.strategy = tf.distribute.MirroredStrategy(devices)


def _choose_cache(settings: WorkerSettings) -> None:
    if not CAN_LOAD_PROGRAMS:
        return
    # XLA splits its loops by the threads and cores that it finds.
    folder = program_cache.folder_for(tf.__version__, tf.version.GIT_VERSION, settings.threads, len(allowed_cores()))
    if settings.trust_cache:
        _STATE.uses_cache = program_cache.use(folder)
    else:
        program_cache.clear(folder)


def run_packed(job: bytes, dataset: bytes | None) -> bytes:
    try:
        unpacked = pickle.loads(job), None if dataset is None else pickle.loads(dataset)
    except Exception as error:
        return pickle.dumps(_failed(error))
    reply, program = run_job(*unpacked, _STATE.strategy), unpacked[0].spec.program
    if _STATE.uses_cache and reply.result and program not in _STATE.programs_seen:
        _STATE.programs_seen.add(program)
        program_cache.prune()
    return pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)


def run_job(job: Job, dataset: Dataset | None, strategy: Any = None) -> Reply:
    """Never raises: an exception becomes a result with the status `error`."""
    with _STATE.lock:
        try:
            reply = _run(job, dataset, strategy)
        except Exception as error:
            _STATE.runner.release()
            reply = _failed(error)
    return replace(reply, memory=private_memory(psutil.Process()))


def release_memory() -> None:
    """For a study that ran inside the caller's process."""
    with _STATE.lock:
        _STATE.runner.release()
        _STATE.datasets.clear()


def _failed(error: Exception) -> Reply:
    message = " ".join(str(error).split())
    reply = Reply(RunResult.failure(f"{type(error).__name__}: {message[:600]}"))
    # Keras wraps some errors in its own.
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, tf.errors.OpError):
        cause = cause.__context__
    if isinstance(cause, tf.errors.ResourceExhaustedError) and program_cache.FILE_PREFIX not in cause.message:
        return replace(reply, suspect="memory")
    # XLA fails a step if it can't read or write its cache, with whichever error the damage or the disk gives.
    return replace(reply, suspect="cache") if cause is not None and _STATE.uses_cache else reply


def _run(job: Job, dataset: Dataset | None, strategy: Any) -> Reply:
    datasets, name = _STATE.datasets, job.spec.data
    dataset = datasets.pop(name, None) if dataset is None else dataset
    if dataset is None:
        return Reply(None)
    datasets[name] = dataset
    while len(datasets) > _DATASETS_KEPT:
        del datasets[next(iter(datasets))]

    if _STATE.asks_for_determinism and job.spec.program not in _STATE.programs_without_determinism:
        try:
            with _deterministic_ops():
                return _train(job, dataset, strategy)
        except tf.errors.UnimplementedError as error:
            # A few GPU kernels have no deterministic form. `fit` would run them, so we do, and the record says so.
            if "determinis" not in error.message.lower():
                raise
            _STATE.programs_without_determinism.add(job.spec.program)
            _STATE.runner.release()
    return _train(job, dataset, strategy)


@contextlib.contextmanager
def _deterministic_ops() -> Iterator[None]:
    tf.config.experimental.enable_op_determinism()
    # Random ops then refuse to run without a global seed.
    tf.random.set_seed(0)
    try:
        yield
    finally:
        private_config.disable_op_determinism()


def _train(job: Job, dataset: Dataset, strategy: Any) -> Reply:
    spec, runner, scratch = job.spec, _STATE.runner, Path(job.scratch)
    if job.only_measure:
        return Reply(RunResult("ok", runner.measure(spec, dataset, strategy)))

    nearby = scratch.is_dir()
    checkpoint = Path(job.checkpoint) if nearby else cache_folder() / "checkpoints" / f"{spec.key}.npz"
    reported_at = time.perf_counter()

    def report(steps: float) -> None:
        nonlocal reported_at
        if nearby and time.perf_counter() - reported_at > _REPORT_SECONDS:
            reported_at = time.perf_counter()
            if (scratch / STOP_FILE).exists() or not scratch.is_dir():
                raise InterruptedError("The study was stopped.")
            with contextlib.suppress(OSError):
                (scratch / spec.key).write_text(str(steps))

    interval = float(os.environ.get("NLRELU_CHECKPOINT_SECONDS", CHECKPOINT_SECONDS))
    result = runner.train(spec, dataset, strategy, checkpoint, report, interval)
    if not nearby:
        with contextlib.suppress(OSError):
            checkpoint.unlink()
    weights = runner.weights() if job.return_weights else None
    return Reply(replace(result, values={**result.values, **_describe_devices(strategy)}), weights)


def _gpu_details() -> list[dict[str, Any]]:
    return [tf.config.experimental.get_device_details(gpu) for gpu in tf.config.get_visible_devices("GPU")]


def _describe_devices(strategy: Any) -> dict[str, Any]:
    gpus = _gpu_details()
    device = gpus[0].get("device_name", "GPU") if gpus else _processor()
    libraries = f"nlrelu-tf {__version__}, TensorFlow {tf.__version__}, Keras {keras.version()}"
    described = {
        "machine": f"{platform.system()} {platform.machine()}, {device}",
        "threads": tf.config.threading.get_intra_op_parallelism_threads() or len(allowed_cores()),
        "replicas": strategy.num_replicas_in_sync if strategy else 1,
        "versions": f"{libraries}, Python {platform.python_version()}",
    }
    if gpus:
        has_tf32 = gpus[0].get("compute_capability", (0, 0)) >= _FIRST_TF32_GPU
        described["tf32"] = has_tf32 and tf.config.experimental.tensor_float_32_execution_enabled()
        described["deterministic"] = private_config.is_op_determinism_enabled()
    return described


_processor = functools.cache(processor_name)
