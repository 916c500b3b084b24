"""Workers that the user has started: an executor's processes, or a Dask cluster's. `relay` runs in them."""

import pkgutil
import time
import warnings
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import replace
from typing import Any

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.errors import InputError
from nlrelu_tf.execution import relay
from nlrelu_tf.execution.pools.base import Pool, WorkerSlot
from nlrelu_tf.execution.processes import WorkerSettings
from nlrelu_tf.execution.shipping import pack
from nlrelu_tf.execution.worker import Job

_CONNECT_SECONDS, _FIRST_WORKER_SECONDS, _REFRESH_SECONDS = 10, 60, 0.25


class ExecutorPool(Pool):
    def __init__(self, executor: Executor, count: int, settings: WorkerSettings):
        super().__init__([WorkerSlot(settings) for _ in range(count)], f"an executor, {count} run(s) at a time")
        self._executor = executor

    def submit(self, slot: WorkerSlot, job: Job, dataset: Dataset | None) -> Future:
        # As bytes, these make nothing on their way import TensorFlow.
        packed = self._pack(job), None if dataset is None else pack(dataset)
        arguments = relay.VERSIONS, job.scratch, slot.settings, len(self._slots), *packed
        try:
            return self._executor_of(slot).submit(relay.run, *arguments)
        except RuntimeError as error:  # The executor broke while it was idle.
            future = Future[bytes]()
            future.set_exception(error)
            return future

    def _executor_of(self, slot: WorkerSlot) -> Executor:
        return self._executor


class DaskPool(ExecutorPool):
    """A slot for each worker of a Dask cluster, as workers come and go."""

    def __init__(self, address: str, settings: WorkerSettings, scratch: str):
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
        super().__init__(self._client.get_executor(), 0, settings)
        self._settings, self._scratch = settings, scratch
        self._addresses: dict[WorkerSlot, str] = {}
        self._refreshed_at = -_REFRESH_SECONDS
        try:
            if not self.slots():
                self.wait_for_slot()
        except BaseException:
            self._client.close()
            raise
        self.description = f"{len(self._slots)} Dask worker(s)"

    def slots(self) -> list[WorkerSlot]:
        if time.monotonic() - self._refreshed_at >= _REFRESH_SECONDS:
            try:
                self._refresh()
            except (OSError, RuntimeError) as error:
                raise InputError(f"The Dask scheduler was lost: {error}. Finished runs are stored.") from error
        return self._slots

    def _refresh(self) -> None:
        threads = self._client.nthreads()
        self._addresses = {slot: address for slot, address in self._addresses.items() if address in threads}
        for address in threads.keys() - set(self._addresses.values()):
            # Any Python has this function, whatever else it has.
            name = f"{relay.__name__}:VERSIONS"
            versions: Any = self._client.run(pkgutil.resolve_name, name, workers=[address], on_error="return")[address]
            if isinstance(versions, OSError):  # It has just died.
                continue
            theirs = versions if isinstance(versions, str) else "no nlrelu-tf, or another version"
            relay.require_same_versions(f"The Dask worker at {address}", theirs, relay.VERSIONS)
            self._addresses[WorkerSlot(replace(self._settings, threads=threads[address]))] = address
        self._slots, self._refreshed_at = list(self._addresses), time.monotonic()

    def wait_for_slot(self) -> None:
        deadline = time.monotonic() + _FIRST_WORKER_SECONDS
        while not self.slots():
            if time.monotonic() > deadline:
                raise InputError("The Dask cluster has no workers. Start some with `dask worker ADDRESS`.")
            time.sleep(_REFRESH_SECONDS)

    def submit(self, slot: WorkerSlot, job: Job, dataset: Dataset | None) -> Future:
        with warnings.catch_warnings():
            # Dask suggests scattering large arguments, but scattered data dies with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            return super().submit(slot, job, dataset)

    def _executor_of(self, slot: WorkerSlot) -> Executor:
        # Tied to one worker, a run that kills it isn't tried by Dask on three more.
        return self._client.get_executor(workers=[self._addresses[slot]], allow_other_workers=False, pure=False)

    def close(self) -> None:
        # Dask can't stop a task that has begun.
        if self._client.status == "running":
            with suppress(OSError, RuntimeError):
                self._client.run(relay.stop, self._scratch, workers=list(self._addresses.values()), on_error="ignore")
        self._client.close()
