"""A short search for an activation's learning rate, on validation data."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nlrelu_tf.execution.planned import PlannedRun
from nlrelu_tf.tasks.scale import Scale
from nlrelu_tf.training.result import RunResult

# Rung 0 is the usual rate. The search starts above it, since a trial at a low rate costs the most.
_FIRST_RUNGS, _LIKELY_RUNGS = (1, 2), (1, 2, 3, 0)
_FARTHEST_RUNG, _MOST_TRIALS_ON_A_PLATEAU = 8, 4
# While nothing learns, the search tries these further afield.
_RUNGS_IN_THE_DARK = (-1, -3, 4)


class RateSearch:
    """Climbs a ladder of rates, about three times apart, until the best has a worse one on each side.

    Its course follows from the trials' results alone, so a restarted study replays it from the store.

    Args:
        trial: Makes the run for a rate.
    """

    def __init__(self, trial: Callable[[float], PlannedRun], start: float, scale: Scale):
        self._trial, self._start, self._scale = trial, start, scale
        self._results: dict[int, RunResult] = {}

    @property
    def rate(self) -> float:
        """The best so far."""
        return self._rate_at(_middle(self._tied() or [0]))

    def next_trials(self) -> list[PlannedRun]:
        """An empty list once the search has ended."""
        return [self._trial(self._rate_at(rung)) for rung in self._next_rungs()]

    def likely_trials(self) -> list[PlannedRun]:
        """Stand-ins for all the trials to come, for an estimate of their cost."""
        rungs = self._next_rungs() if self._results else _LIKELY_RUNGS
        return [self._trial(self._rate_at(rung)) for rung in rungs]

    def record(self, results: Sequence[RunResult]) -> None:
        """Takes the results of `next_trials`."""
        self._results |= dict(zip(self._next_rungs(), results, strict=True))

    def _next_rungs(self) -> list[int]:
        if not self._results:
            return list(_FIRST_RUNGS)
        if any(result.status == "error" for result in self._results.values()):
            return []
        tied = self._tied()
        if not tied:
            return [rung for rung in _RUNGS_IN_THE_DARK if rung not in self._results][:1]
        wanted = {_middle(tied) - 1, _middle(tied) + 1}
        # The middle of a plateau isn't known before its upper end is, and high rates end soon.
        if len(self._results) < _MOST_TRIALS_ON_A_PLATEAU:
            wanted.add(tied[-1] + 1)
        return sorted(rung for rung in wanted if rung not in self._results and abs(rung) <= _FARTHEST_RUNG)

    def _rate_at(self, rung: int) -> float:
        return float(f"{self._start * 10.0 ** (rung // 2) * (3 if rung % 2 else 1):.7g}")

    def _tied(self) -> list[int]:
        """The rungs whose scores the validation split can't tell from the highest."""
        learned = {rung: result for rung, result in sorted(self._results.items()) if result.status == "ok"}
        if not learned:
            return []
        leader = max(learned.values(), key=self._score)
        return [
            rung for rung, each in learned.items() if self._score(leader) - self._score(each) <= _error(leader, each)
        ]

    def _score(self, result: RunResult) -> float:
        return result.values[f"val_{self._scale.name}"] * (1 if self._scale.higher_is_better else -1)


def _middle(tied: list[int]) -> int:
    """Chasing the highest score would follow noise, to a rate that is needlessly slow or close to unstable."""
    return min(tied[(len(tied) - 1) // 2], tied[len(tied) // 2], key=lambda rung: abs(rung - _FIRST_RUNGS[-1]))


def _error(first: RunResult, second: RunResult) -> float:
    """The standard error of the difference between two runs' validation scores."""
    differences = first.examples["val"].astype(float) - second.examples["val"]
    # The factor keeps a difference of one example a tie, whatever the rounding.
    return 1.001 * float(np.std(differences)) / math.sqrt(max(len(differences) - 1, 1))
