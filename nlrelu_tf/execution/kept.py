"""Keeps starters and idle workers between studies, so that the next one neither imports nor compiles again."""

import atexit
import os
import threading
from collections.abc import Sequence

from nlrelu_tf.errors import InputError
from nlrelu_tf.execution.processes import CAN_FORK, Starter, Surroundings, WorkerProcess, WorkerSettings
from nlrelu_tf.machine import core_count, total_memory

_IDLE_SECONDS = "300"
_EARLY_IMPORTS, _BYTES_PER_IMPORT = 4, 2**31


class _Kept:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.starters: list[Starter] = []
        self.workers: list[WorkerProcess] = []
        self.timer: threading.Timer | None = None


_KEPT = _Kept()


def start_importing(workers: int | None = None) -> None:
    """Returns at once. Without fork, each worker needs an import of its own, so those for the first few begin."""
    count = min(workers or _EARLY_IMPORTS, _EARLY_IMPORTS, core_count(), total_memory() // _BYTES_PER_IMPORT)
    surroundings = Surroundings.now()
    with _KEPT.lock:
        _drop_stale_starters(surroundings)
        for _ in range((1 if CAN_FORK else count - len(_KEPT.workers)) - len(_KEPT.starters)):
            _KEPT.starters.append(Starter(surroundings, CAN_FORK))
        _restart_timer()


def take(wanted: Sequence[WorkerSettings], study: str) -> list[WorkerProcess]:
    """A worker for each of the settings. Idle ones that don't suit end, since they hold memory."""
    surroundings = Surroundings.now()
    with _KEPT.lock:
        _restart_timer()
        _drop_stale_starters(surroundings)
        idle, _KEPT.workers = _KEPT.workers, []
        taken = []
        for settings in wanted:
            worker = next((each for each in idle if _suits(each, settings, surroundings, study)), None)
            if worker is None:
                worker = WorkerProcess(_starter(surroundings), settings, surroundings)
            else:
                idle.remove(worker)
            if worker.study != study:
                # Its data may lie in files that have changed since.
                worker.holdings.data.clear()
            worker.study = study
            taken.append(worker)
    for worker in idle:
        worker.kill()
    return taken


def give_back(workers: Sequence[WorkerProcess]) -> None:
    with _KEPT.lock:
        _KEPT.workers += workers
        _restart_timer()


def idle_memory() -> int:
    return sum(worker.memory for worker in list(_KEPT.workers))


def end_workers() -> None:
    with _KEPT.lock:
        while _KEPT.workers:
            _KEPT.workers.pop().kill()


@atexit.register
def end_all() -> None:
    """Ends every idle process. A starter lasts as long as a worker that it forked."""
    with _KEPT.lock:
        end_workers()
        while _KEPT.starters:
            _KEPT.starters.pop().release()


def _suits(worker: WorkerProcess, settings: WorkerSettings, surroundings: Surroundings, study: str) -> bool:
    is_current = worker.surroundings == surroundings and (worker.study == study or not worker.imported_own_code)
    return is_current and worker.settings == settings and worker.is_alive


def _starter(surroundings: Surroundings) -> Starter:
    starter = _KEPT.starters.pop() if _KEPT.starters else Starter(surroundings, CAN_FORK)
    if starter.forks:
        _KEPT.starters.append(starter)
    return starter


def _drop_stale_starters(surroundings: Surroundings) -> None:
    for starter in [each for each in _KEPT.starters if not each.suits(surroundings)]:
        _KEPT.starters.remove(starter)
        starter.release()


def _restart_timer() -> None:
    seconds = os.environ.get("NLRELU_IDLE_SECONDS", _IDLE_SECONDS)
    if not seconds.isdecimal():
        raise InputError(f"NLRELU_IDLE_SECONDS must be a whole number. Received: {seconds!r}")
    if _KEPT.timer:
        _KEPT.timer.cancel()
    _KEPT.timer = threading.Timer(min(int(seconds), threading.TIMEOUT_MAX), end_all)
    _KEPT.timer.daemon = True
    _KEPT.timer.start()


def _forget() -> None:
    """A fork of this process must leave its parent's workers alone."""
    global _KEPT
    _KEPT = _Kept()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
