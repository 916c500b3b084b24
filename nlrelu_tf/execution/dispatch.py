"""Hands runs to workers, and retries those whose worker is lost."""

import tempfile
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from nlrelu_tf.execution.hardware import Hardware
from nlrelu_tf.execution.planned import PlannedRun
from nlrelu_tf.execution.pools import Lane, Pool, open_pool
from nlrelu_tf.execution.worker import Job, Reply
from nlrelu_tf.training.result import RunResult

_POLL_SECONDS = 0.5


class Dispatcher:
    """The workers of one study. They start with the first run that needs them."""

    def __init__(self, hardware: Hardware, runs: Sequence[PlannedRun], at_once: int, scratch: Path):
        self._arguments = (hardware, runs, at_once, scratch / "workers.log")
        self.scratch = scratch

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
        queues: dict[str, deque[PlannedRun]] = defaultdict(deque)
        # Long runs go first, so that the last worker doesn't finish long after the others.
        for run in sorted(runs, key=lambda run: -run.work):
            queues[run.spec.program].append(run)
        running: dict[Future[Reply], tuple[Lane, PlannedRun]] = {}
        retried: set[str] = set()

        def start(lane: Lane, run: PlannedRun) -> None:
            self.pool.prepare(lane, run.spec.program)
            job = Job(run.spec, lane.devices, self.scratch, checkpoint_path(run.spec.key), **job_options)
            future: Future[Reply]
            try:
                future = self.pool.submit(lane, job, None if run.spec.data in lane.data else run.material.dataset)
            except RuntimeError as error:  # The worker died while it was idle.
                future = Future()
                future.set_exception(error)
            running[future] = lane, run
            lane.data.add(run.spec.data)
            lane.program = run.spec.program

        try:
            while queues or running:
                for lane in self.pool.lanes() if queues else ():
                    if queues and all(lane is not busy for busy, _ in running.values()):
                        start(lane, _take(queues, lane, {busy.program for busy, _ in running.values()}))
                for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                    lane, run = running.pop(future)
                    try:
                        reply = future.result()
                    except Exception as error:
                        self.pool.recover(lane)
                        if run.spec.key not in retried:
                            retried.add(run.spec.key)
                            queues[run.spec.program].appendleft(run)
                            continue
                        reply = Reply(RunResult.failure(self._describe_loss(error)))
                    lane.memory = reply.memory
                    if reply.result is None:
                        lane.data.discard(run.spec.data)
                        queues[run.spec.program].appendleft(run)
                    else:
                        yield run, reply.result, reply
                on_wait([run for _, run in running.values()])
        finally:
            for future in running:
                future.cancel()

    def _describe_loss(self, error: Exception) -> str:
        log = self.scratch / "workers.log"
        lines = log.read_text(errors="replace").splitlines() if log.exists() else []
        fatal = [line for line in lines if line.startswith("F") or "Error" in line][-1:]
        return " ".join([f"The worker was lost twice, perhaps for lack of memory ({type(error).__name__}).", *fatal])[
            :600
        ]


def _take(queues: dict[str, deque[PlannedRun]], lane: Lane, compiled_elsewhere: set[str]) -> PlannedRun:
    """Prefers the program that this lane has compiled, and then one that no other lane has."""
    program = lane.program if lane.program in queues else min(queues, key=lambda name: name in compiled_elsewhere)
    run = queues[program].popleft()
    if not queues[program]:
        del queues[program]
    return run


@contextmanager
def dispatching(hardware: Hardware, runs: Sequence[PlannedRun], at_once: int) -> Iterator[Dispatcher]:
    """Leaves no worker behind, however the block ends."""
    scratch = tempfile.TemporaryDirectory(prefix="nlrelu-", ignore_cleanup_errors=True)
    dispatcher = Dispatcher(hardware, runs, at_once, Path(scratch.name))
    try:
        yield dispatcher
    finally:
        scratch.cleanup()
        if "pool" in vars(dispatcher):
            dispatcher.pool.close()
