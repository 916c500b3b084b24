"""Hands runs to workers, and retries those whose worker is lost."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from nlrelu_tf.errors import InputError
from nlrelu_tf.execution.backlog import Backlog, Started, Timings
from nlrelu_tf.execution.hardware import Hardware
from nlrelu_tf.execution.planned import PlannedRun
from nlrelu_tf.execution.pools import open_pool
from nlrelu_tf.execution.pools.base import Pool, WorkerSlot
from nlrelu_tf.execution.processes import WorkerLostError
from nlrelu_tf.execution.progress import Reporter
from nlrelu_tf.execution.scratch import scratch_folder
from nlrelu_tf.execution.worker import STOP_FILE, Job, Reply
from nlrelu_tf.training.result import RunResult

_POLL_SECONDS = 0.25
_PROGRAMS_KEPT = 4


class Dispatcher:
    """The workers of one study. They are chosen with the first run that needs them."""

    def __init__(self, hardware: Hardware, runs: Sequence[PlannedRun], at_once: int, scratch: Path):
        self._arguments = (hardware, runs, at_once, scratch)
        self.scratch = scratch
        self._timings = Timings()

    @cached_property
    def pool(self) -> Pool:
        return open_pool(*self._arguments)

    def steps_done(self, run: PlannedRun) -> float:
        try:
            return float((self.scratch / run.spec.key).read_text())
        except (OSError, ValueError):
            return 0

    def dispatch(
        self,
        runs: Sequence[PlannedRun],
        checkpoint_path: Callable[[str], Path],
        on_wait: Callable[[list[PlannedRun]], None] = lambda running: None,
        **job_options: Any,
    ) -> Iterator[tuple[PlannedRun, RunResult, Reply]]:
        """Yields each run as it ends."""

        def job_for(run: PlannedRun) -> Job:
            return Job(run.spec, str(self.scratch), str(checkpoint_path(run.spec.key)), **job_options)

        batch = _Batch(self.pool, runs, self._timings, job_for)
        try:
            batch.fill_slots()
            while batch.backlog or batch.running:
                while self.pool.notes:
                    Reporter(verbose=False).say(self.pool.notes.pop(0), important=True)
                ended = []
                try:
                    for run, reply in batch.collect():
                        ended.append((run, reply.result, reply))
                    # Workers get their next runs first, and train while the caller stores these.
                    batch.fill_slots()
                except InputError:
                    yield from ended
                    raise
                yield from ended
                on_wait([started.run for _, started in batch.running.values()])
        finally:
            for future, _ in batch.running.values():
                future.cancel()


class _Batch:
    """The runs of one call to `dispatch`."""

    def __init__(self, pool: Pool, runs: Sequence[PlannedRun], timings: Timings, job_for: Callable[[PlannedRun], Job]):
        self._pool, self._timings, self._job_for = pool, timings, job_for
        self.backlog = Backlog(runs, timings)
        self.running: dict[WorkerSlot, tuple[Future, Started]] = {}
        self._lost_once: set[str] = set()

    def fill_slots(self) -> None:
        if self.backlog and not self.running and not self._pool.slots():
            self._pool.wait_for_slot()
        free, now = [slot for slot in self._pool.slots() if slot not in self.running], time.monotonic()
        for slot in free:
            if run := self.backlog.take_compiled(slot.holdings.programs):
                self._start(slot, run, now)
        for slot in (slot for slot in free if slot not in self.running):
            run = self.backlog.take_new([started for _, started in self.running.values()], now)
            if run is None:
                break
            self._start(slot, run, now)

    def _start(self, slot: WorkerSlot, run: PlannedRun, now: float) -> None:
        program = run.spec.program
        self._pool.prepare(slot, program)
        held = slot.holdings
        future = self._pool.submit(
            slot, self._job_for(run), None if run.spec.data in held.data else run.material.dataset
        )
        self.running[slot] = future, Started(run, now, compiles=program not in held.programs)
        held.data.add(run.spec.data)
        held.programs = [*(other for other in held.programs if other != program), program][-_PROGRAMS_KEPT:]

    def collect(self) -> Iterator[tuple[PlannedRun, Any]]:
        """Waits a little, and yields the runs that have ended for good. The others go back to the backlog."""
        wait([future for future, _ in self.running.values()], _POLL_SECONDS, FIRST_COMPLETED)
        present = self._pool.slots()
        for slot, (future, started) in list(self.running.items()):
            if future.done() or slot not in present:
                del self.running[slot]
                reply = self._outcome(slot, future, started)
                if reply is None:
                    self.backlog.put_back(started.run)
                else:
                    yield started.run, reply

    def _outcome(self, slot: WorkerSlot, future: Future, started: Started) -> Reply | None:
        """None if the run should be sent again."""
        spec = started.run.spec
        try:
            if not future.done():
                future.cancel()
                raise WorkerLostError
            reply = self._pool.reply(future)
        except InputError:
            raise
        except Exception as error:
            if self._pool.make_room(slot, None):
                return None
            self._pool.recover(slot)
            if spec.key not in self._lost_once:
                self._lost_once.add(spec.key)
                return None
            cause = str(error) if isinstance(error, WorkerLostError) else f"{type(error).__name__}: {error}"
            message = f"The worker was lost twice, perhaps for lack of memory. {cause[:600]}"
            return Reply(RunResult.failure(message.strip()))
        if reply.result is None:
            slot.holdings.data.discard(spec.data)
            return None
        if reply.suspect == "cache":
            self._pool.recover(slot)
            return None
        if self._pool.make_room(slot, reply):
            return None
        self._timings.note(started, time.monotonic() - started.at, reply.result.values.get("step_seconds"))
        return reply


@contextmanager
def dispatching(hardware: Hardware, runs: Sequence[PlannedRun], at_once: int) -> Iterator[Dispatcher]:
    """Leaves no run training and no temporary file, however the block ends."""
    with scratch_folder() as scratch:
        dispatcher = Dispatcher(hardware, runs, at_once, scratch)
        try:
            yield dispatcher
        finally:
            # A run that isn't ours to kill looks for this.
            with suppress(OSError):
                (scratch / STOP_FILE).touch()
            if "pool" in vars(dispatcher):
                dispatcher.pool.close()
