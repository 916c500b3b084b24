"""What the dispatcher needs of any kind of workers."""

import pickle
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cached_property

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.errors import InputError
from nlrelu_tf.execution.processes import Holdings, WorkerSettings
from nlrelu_tf.execution.shipping import own_modules, pack
from nlrelu_tf.execution.worker import Job, Reply


@dataclass(eq=False)
class WorkerSlot:
    """A place for one run at a time. It outlasts a worker that is lost."""

    settings: WorkerSettings
    holdings: Holdings = field(default_factory=Holdings)


class Pool:
    """Some slots, and the way to their workers.

    Attributes:
        description: Completes "N runs to train on ...".
        notes: What the user should be told, even in a quiet study. The dispatcher empties it.
    """

    def __init__(self, slots: list[WorkerSlot], description: str):
        self._slots, self.description = slots, description
        self.notes: list[str] = []

    def slots(self) -> list[WorkerSlot]:
        """Those that may take runs now. A run in a slot that has gone is lost."""
        return self._slots

    def wait_for_slot(self) -> None:
        """Called when there is none."""

    def prepare(self, slot: WorkerSlot, program: str) -> None:
        """Called before a slot gets a job. It may change the slot's holdings."""

    def submit(self, slot: WorkerSlot, job: Job, dataset: Dataset | None) -> Future:
        raise NotImplementedError

    def reply(self, future: Future) -> Reply:
        """Raises if the worker was lost."""
        return pickle.loads(future.result())

    def recover(self, slot: WorkerSlot) -> None:
        """Gives a slot a new worker, which reads no compiled program from disk."""
        slot.settings, slot.holdings = replace(slot.settings, trust_cache=False), Holdings()

    def make_room(self, slot: WorkerSlot, reply: Reply | None) -> bool:
        """After a run failed or was lost: whether that was for lack of memory, and it now has more."""
        return False

    def close(self) -> None:
        """Stops whatever still runs."""

    def _pack(self, job: Job) -> bytes:
        try:
            return pack(job, self._own_modules)
        except Exception:
            # A helper module may hold a lock or an open file, and a worker can still import that from its file.
            try:
                return pack(job, self._own_modules & job.spec.code_modules)
            except Exception as error:
                raise InputError(f"The model's custom code can't be sent to a worker: {error}") from error

    @cached_property
    def _own_modules(self) -> set[str]:
        return own_modules()
