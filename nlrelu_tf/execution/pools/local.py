"""Worker processes on this machine, kept from running it out of memory."""

import threading
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

import psutil

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.errors import InputError
from nlrelu_tf.execution import kept, program_cache
from nlrelu_tf.execution.pools.base import Pool, WorkerSlot
from nlrelu_tf.execution.processes import WorkerProcess, WorkerSettings
from nlrelu_tf.execution.shares import SMALLER
from nlrelu_tf.execution.shipping import pack
from nlrelu_tf.execution.worker import Job, Reply
from nlrelu_tf.machine import available_memory, gigabytes, private_memory, total_memory

# A run is stopped when less than this is left for each that is training.
_RESERVE_BYTES = 200 * 2**20
# How fast a worker can take memory, which sets how soon to look again.
_BYTES_PER_SECOND = 10e9
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 1.0
# The part of the machine's memory that workers may hold for later runs.
_KEPT_SHARE = 1 / 3


class LocalPool(Pool):
    """No estimate knows every model, so a thread measures, and stops a run before the system would kill the study.

    Args:
        memory_each: The estimate for a worker.
    """

    def __init__(self, settings: list[WorkerSettings], memory_each: int, scratch: Path):
        super().__init__([WorkerSlot(each) for each in settings], _describe(settings))
        self._scratch = scratch
        self._memory_each = max(memory_each, _KEPT_SHARE * total_memory() / len(settings))
        self._workers: dict[WorkerSlot, WorkerProcess] = {}
        self._running: dict[WorkerSlot, Future] = {}
        self._stopped_at: dict[WorkerSlot, int] = {}
        self._slots_at_start: dict[WorkerSlot, list[WorkerSlot]] = {}
        self._packed_data: dict[str, bytes] = {}
        self._closed = threading.Event()
        program_cache.most_bytes()
        self._take(self._slots)
        threading.Thread(target=self._watch_memory, daemon=True).start()

    def _take(self, slots: list[WorkerSlot]) -> None:
        for slot, worker in zip(slots, kept.take([slot.settings for slot in slots], str(self._scratch)), strict=True):
            self._workers[slot], slot.holdings = worker, worker.holdings

    def prepare(self, slot: WorkerSlot, program: str) -> None:
        worker = self._workers[slot]
        # TensorFlow never frees a compiled program, so a worker that has outgrown its share starts anew.
        if not worker.is_alive or (program not in slot.holdings.programs and worker.memory > self._memory_each):
            worker.kill()
            self._take([slot])

    def submit(self, slot: WorkerSlot, job: Job, dataset: Dataset | None) -> Future:
        worker, future = self._workers[slot], Future[bytes]()
        arguments = self._pack(job), None if dataset is None else self._pack_data(job.spec.data, dataset)

        def exchange() -> None:
            try:
                future.set_result(worker.run(*arguments, self._scratch))
            except Exception as error:
                future.set_exception(error)

        future.set_running_or_notify_cancel()
        self._stopped_at.pop(slot, None)
        self._running[slot], self._slots_at_start[slot] = future, self._slots
        # An executor's thread would hold up the interpreter's exit for a worker that is still starting.
        threading.Thread(target=exchange, daemon=True).start()
        return future

    def _pack_data(self, name: str, dataset: Dataset) -> bytes:
        if name not in self._packed_data:
            # Without room on disk, each worker gets a copy.
            with suppress(OSError, InputError):
                self._packed_data[name] = pack(dataset.shared(self._scratch / "data" / name))
        return self._packed_data.get(name) or pack(dataset)

    def recover(self, slot: WorkerSlot) -> None:
        super().recover(slot)
        self._workers[slot].kill()

    def make_room(self, slot: WorkerSlot, reply: Reply | None) -> bool:
        was_stopped = reply is None and slot in self._stopped_at
        if not was_stopped and (reply is None or reply.suspect != "memory"):
            return False

        def has_rivals(slots: list[WorkerSlot]) -> bool:
            """All workers share the RAM, and those of one GPU its memory."""
            return any(each is not slot and (was_stopped or each.settings.gpus == slot.settings.gpus) for each in slots)

        if has_rivals(self._slots):
            self._retire(slot)
            return True
        self._workers[slot].kill()
        # Its rivals may have gone only since, and a new worker lacks what its earlier programs held.
        if has_rivals(self._slots_at_start[slot]) or len(slot.holdings.programs) > 1:
            return True
        if was_stopped:
            raise InputError(
                f"One run took {gigabytes(self._stopped_at[slot])} of this machine's {gigabytes(total_memory())} "
                f"of memory, and was stopped before the rest ran out. {SMALLER}"
            )
        return False

    def _retire(self, slot: WorkerSlot) -> None:
        self._workers.pop(slot).kill()
        self._slots = [other for other in self._slots if other is not slot]
        self.notes.append(f"Memory ran short, so the study goes on with {len(self._slots)} worker(s).")

    def _watch_memory(self) -> None:
        pause = _SHORTEST_PAUSE
        while not self._closed.wait(pause):
            workers = dict(self._workers)
            busy = [slot for slot, future in list(self._running.items()) if not future.done() and slot in workers]
            spare = available_memory() - _RESERVE_BYTES * len(busy)
            pause = min(max(spare / (_BYTES_PER_SECOND * max(len(workers), 1)), _SHORTEST_PAUSE), _LONGEST_PAUSE)
            if spare > 0 or not busy:
                continue
            slot = max(busy, key=lambda slot: workers[slot].memory)
            memory = workers[slot].memory
            # The last worker isn't stopped for what other programs have taken.
            if len(workers) > 1 or memory + private_memory(psutil.Process()) > total_memory() / 2:
                self._stopped_at[slot] = memory
                workers[slot].kill()

    def close(self) -> None:
        self._closed.set()
        room, idle = _KEPT_SHARE * total_memory(), []
        for slot, worker in self._workers.items():
            is_busy = slot in self._running and not self._running[slot].done()
            room -= worker.memory
            # A worker on a GPU would keep memory there from the user's own models.
            if is_busy or room < 0 or worker.settings.gpus or not worker.is_alive:
                worker.kill()
            else:
                idle.append(worker)
        kept.give_back(idle)


def _describe(settings: list[WorkerSettings]) -> str:
    first, gpus = settings[0], {gpu for each in settings for gpu in each.gpus or ()}
    if first.logical_cpus:
        return f"1 worker with {first.logical_cpus} logical CPU(s)"
    return f"{len(settings)} worker(s) with " + (f"{len(gpus)} GPU(s)" if gpus else f"{first.threads} core(s) each")
