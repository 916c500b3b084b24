"""The workers that a study can use, each behind a `concurrent.futures.Executor`."""

import os
import platform
import sys
import sysconfig
import warnings
from collections.abc import Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cloudpickle
import loky

import nlrelu_launcher
from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.errors import InputError
from nlrelu_tf.execution.hardware import Hardware, Seat, local_seats, usable_cores, worker_memory
from nlrelu_tf.execution.planned import PlannedRun
from nlrelu_tf.execution.worker import Devices, Job, Reply, release_memory, run_job
from nlrelu_tf.training.strategies import reusable

_CONNECT_SECONDS, _FIRST_WORKER_SECONDS = 10, 60
# A step frees and takes the same large buffers. Kept, and on huge pages, they cost no page faults.
_MALLOC_SETTINGS = (
    "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=8000000000:glibc.malloc.arena_max=1"
)


@dataclass(eq=False)
class Lane:
    """A place for one run at a time, with what it was last sent."""

    executor: Executor
    devices: Devices
    data: set[str] = field(default_factory=set)
    program: str = ""
    memory: int = 0


class Pool:
    """Lanes over any executor. Subclasses own theirs."""

    def __init__(self, lanes: list[Lane], description: str):
        self._lanes, self.description = lanes, description

    def lanes(self) -> list[Lane]:
        return self._lanes

    def submit(self, lane: Lane, job: Job, dataset: Dataset | None) -> Future[Reply]:
        return lane.executor.submit(run_job, _pickle_with_code(job), dataset)

    def prepare(self, lane: Lane, program: str) -> None:
        """Called before a lane gets a job."""

    def recover(self, lane: Lane) -> None:
        """Called after a lane's worker was lost."""
        lane.data, lane.program, lane.memory = set(), "", 0

    def close(self) -> None:
        release_memory()


class LocalPool(Pool):
    """A pinned process for each seat. Each has an executor of its own, so that its death breaks no other run."""

    def __init__(self, seats: list[Seat], hardware: Hardware, memory_each: int, log: Path):
        self._memory_each, self._log = memory_each, log
        devices = Devices(len(seats[0].cores), hardware.mirrored, hardware.logical_cpus or 0)
        self._seats = {Lane(self._start(seat), devices): seat for seat in seats}
        replicas = hardware.logical_cpus or len(seats[0].gpus)
        each = (
            f"{replicas} {'logical CPU' if hardware.logical_cpus else 'GPU'}(s)"
            if replicas
            else f"{devices.threads} core(s)"
        )
        super().__init__(list(self._seats), f"{len(seats)} worker(s) with {each} each")

    def _start(self, seat: Seat) -> Executor:
        # oneDNN's kernels beat TensorFlow's own on x86, also where TensorFlow doesn't choose them.
        defaults = {"TF_ENABLE_ONEDNN_OPTS": "1"} if platform.machine() in ("x86_64", "AMD64") else {}
        defaults |= {
            "GLIBC_TUNABLES": _MALLOC_SETTINGS,
            "TF_CUDNN_DETERMINISTIC": "1",
            "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        }
        environment = {name: os.environ.get(name, value) for name, value in defaults.items()}
        environment |= {"CUDA_VISIBLE_DEVICES": ",".join(seat.gpus) or "-1", "KERAS_BACKEND": "tensorflow"}
        environment |= {"OMP_NUM_THREADS": str(len(seat.cores)), "OPENBLAS_NUM_THREADS": "1"}
        # loky starts the process with the first job, and doesn't import the user's script again.
        arguments = (os.getpid(), seat.cores, self._log)
        return loky.ProcessPoolExecutor(
            1, initializer=nlrelu_launcher.prepare_worker, initargs=arguments, env=environment
        )

    def prepare(self, lane: Lane, program: str) -> None:
        # TensorFlow never frees a compiled program, so a worker that has outgrown its share starts anew.
        if program != lane.program and lane.memory > self._memory_each:
            self.recover(lane)

    def recover(self, lane: Lane) -> None:
        super().recover(lane)
        _kill(lane.executor)
        lane.executor = self._start(self._seats[lane])

    def close(self) -> None:
        for lane in self._lanes:
            _kill(lane.executor)


class StrategyPool(Pool):
    """A thread of the caller's process, which is the only place where a strategy object works."""

    def __init__(self, strategy: Any):
        self._strategy = reusable(strategy)
        super().__init__(
            [Lane(ThreadPoolExecutor(1), Devices())], f"{strategy.num_replicas_in_sync} replica(s) in this process"
        )

    def submit(self, lane: Lane, job: Job, dataset: Dataset | None) -> Future[Reply]:
        return lane.executor.submit(run_job, job, dataset, self._strategy)

    def close(self) -> None:
        self._lanes[0].executor.shutdown()
        super().close()


class DaskPool(Pool):
    """A lane for each worker of a Dask cluster, as workers come and go."""

    def __init__(self, address: str):
        try:
            import distributed
        except ImportError:
            raise InputError(
                'scheduler needs Dask. Install nlrelu-tf with its extra: pip install ".[cluster]"'
            ) from None
        try:
            self._client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"Can't reach a Dask scheduler at {address}: {error}") from error
        self._by_address: dict[str, Lane] = {}
        super().__init__([], "")
        try:
            self.description = f"{len(self.lanes())} Dask worker(s)"
        except InputError:
            self.close()
            raise

    def lanes(self) -> list[Lane]:
        try:
            threads = self._client.nthreads()
            if not threads:
                self._client.wait_for_workers(1, timeout=_FIRST_WORKER_SECONDS)
                threads = self._client.nthreads()
        except TimeoutError:
            raise InputError("The Dask cluster has no workers. Start some with `dask worker ADDRESS`.") from None
        except (OSError, RuntimeError) as error:
            raise InputError(f"The Dask scheduler was lost: {error}. Finished runs are stored.") from error
        for address in threads.keys() - self._by_address.keys():
            executor = self._client.get_executor(workers=[address], allow_other_workers=True, pure=False)
            self._by_address[address] = Lane(executor, Devices(threads[address]))
        return [self._by_address[address] for address in threads]

    def submit(self, lane: Lane, job: Job, dataset: Dataset | None) -> Future[Reply]:
        with warnings.catch_warnings():
            # Dask suggests scattering large arguments, but scattered data dies with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            return super().submit(lane, job, dataset)

    def close(self) -> None:
        self._client.close()


def open_pool(hardware: Hardware, runs: Sequence[PlannedRun], at_once: int, log: Path) -> Pool:
    if hardware.scheduler is not None:
        return DaskPool(hardware.scheduler)
    if hardware.executor is not None:
        count = hardware.workers or getattr(hardware.executor, "_max_workers", None) or len(usable_cores())
        return Pool(
            [Lane(hardware.executor, Devices()) for _ in range(count)], f"an executor, {count} run(s) at a time"
        )
    seats = local_seats(hardware, runs, at_once)
    if hardware.strategy is not None and not hardware.mirrored:
        return StrategyPool(hardware.strategy)
    return LocalPool(seats, hardware, worker_memory(runs), log)


def _kill(executor: Any) -> None:
    with suppress(OSError):
        executor.shutdown(kill_workers=True)


def _pickle_with_code(job: Job) -> bytes:
    """Pickles the user's own modules by value: a worker may not have them, or may have an older copy."""
    descriptions = (getattr(job.spec.network, "description", None), job.spec.activation.custom)
    names = {item.__module__ for found in descriptions if found for item in found.custom_objects.values()}
    installed = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"), sysconfig.get_path("stdlib"))
    modules = [
        module
        for name in names - {"__main__"} - set(cloudpickle.list_registry_pickle_by_value())
        if (module := sys.modules.get(name)) and not str(getattr(module, "__file__", "")).startswith(installed)
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(job)
    except Exception as error:
        raise InputError(f"The model's custom code can't be sent to a worker: {error}") from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
