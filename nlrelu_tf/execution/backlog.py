"""The runs that are waiting, and which of them a free worker should take."""

from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from nlrelu_tf.execution.planned import PlannedRun

# These stand in until a run has been timed.
_COMPILE_SECONDS, _SECONDS_PER_STEP, _MULTIPLY_ADDS_PER_SECOND = 1.0, 1e-4, 40e9


@dataclass(frozen=True)
class Started:
    """A run in progress. `compiles` says that its worker didn't have its program."""

    run: PlannedRun
    at: float
    compiles: bool


class Timings:
    """What a study's runs have taken so far. It affects only which worker gets a run, never a result."""

    def __init__(self) -> None:
        self._seconds_per_work: dict[str, float] = {}
        self.compile_seconds = _COMPILE_SECONDS

    def run_seconds(self, run: PlannedRun) -> float:
        """Without compiling."""
        if run.spec.program in self._seconds_per_work:
            return self._seconds_per_work[run.spec.program] * run.work
        return run.work / _MULTIPLY_ADDS_PER_SECOND + run.work / run.step_work * _SECONDS_PER_STEP

    def note(self, started: Started, seconds: float, step_seconds: float | None) -> None:
        run = started.run
        if not started.compiles:
            self._seconds_per_work[run.spec.program] = seconds / run.work
        elif step_seconds:
            self._seconds_per_work.setdefault(run.spec.program, min(step_seconds / run.step_work, seconds / run.work))
            self.compile_seconds = max(seconds - self.run_seconds(run), 0)


class Backlog:
    def __init__(self, runs: Sequence[PlannedRun], timings: Timings):
        self._timings = timings
        self._queues: dict[str, deque[PlannedRun]] = defaultdict(deque)
        # Long runs go first, so that the last worker doesn't finish long after the others.
        for run in sorted(runs, key=lambda run: -run.work):
            self._queues[run.spec.program].append(run)

    def __bool__(self) -> bool:
        return bool(self._queues)

    def put_back(self, run: PlannedRun) -> None:
        self._queues[run.spec.program].appendleft(run)

    def take_compiled(self, programs: Sequence[str]) -> PlannedRun | None:
        """A run of one of these programs, preferably the last."""
        return next((self._take(program) for program in reversed(programs) if program in self._queues), None)

    def take_new(self, running: Collection[Started], now: float) -> PlannedRun | None:
        """A run that is worth compiling for. None if the workers that have its program would be done sooner."""
        waits = {}
        for program in self._queues:
            others = [started for started in running if started.run.spec.program == program]
            if not others:
                return self._take(program)
            waits[program] = self._wait(self._queues[program], others, now)
        longest = max(waits, key=waits.__getitem__, default=None)
        return self._take(longest) if longest and waits[longest] >= self._timings.compile_seconds else None

    def _wait(self, queue: deque[PlannedRun], others: list[Started], now: float) -> float:
        """Roughly how long the last run of the queue would wait for the workers that are on its program."""
        compile_seconds = self._timings.compile_seconds
        training = max(now - started.at - compile_seconds * started.compiles for started in others)
        # A run that takes longer than expected corrects the estimate.
        each = max(self._timings.run_seconds(queue[0]), training)
        return max(-training, 0) + each * len(queue) / len(others)

    def _take(self, program: str) -> PlannedRun:
        run = self._queues[program].popleft()
        if not self._queues[program]:
            del self._queues[program]
        return run
