"""A short search for an activation's learning rate, on validation data."""

from collections.abc import Callable, Sequence

from nlrelu_tf.execution.planned import PlannedRun
from nlrelu_tf.tasks.scale import Scale
from nlrelu_tf.training.result import RunResult

# Rung 0 is the usual rate. The search starts above it, since a trial at a low rate costs the most.
_FIRST_RUNGS, _LIKELY_RUNGS = (1, 2), (1, 2, 0)
_FARTHEST_RUNG = 8
# While nothing learns, the search tries these further afield.
_RUNGS_IN_THE_DARK = (-1, -3, 4)


class RateSearch:
    """Climbs a ladder of rates, about three times apart, until the best has a neighbour on each side.

    Its course follows from the trials' results alone, so a restarted study replays it from the store.

    Args:
        trial: Makes the run for a rate.
    """

    def __init__(self, trial: Callable[[float], PlannedRun], usual: float, scale: Scale):
        self._trial, self._usual, self._scale = trial, usual, scale
        self._results: dict[int, RunResult] = {}

    @property
    def rate(self) -> float:
        """The best so far, or the usual one if none has learned."""
        return self._rate_at(self._best() or 0)

    def next_trials(self) -> list[PlannedRun]:
        """An empty list once the search has ended."""
        return [self._trial(self._rate_at(rung)) for rung in self._next_rungs()]

    def likely_trials(self) -> list[PlannedRun]:
        """Stand-ins for the trials to come, for an estimate of their cost."""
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
        if (best := self._best()) is None:
            return [rung for rung in _RUNGS_IN_THE_DARK if rung not in self._results][:1]
        return [rung for rung in (best - 1, best + 1) if rung not in self._results and abs(rung) <= _FARTHEST_RUNG]

    def _rate_at(self, rung: int) -> float:
        return float(f"{self._usual * 10.0 ** (rung // 2) * (3 if rung % 2 else 1):.7g}")

    def _best(self) -> int | None:
        """Of equal scores, which a small validation split often gives, the middle one is the safest."""
        column, sign = f"val_{self._scale.name}", 1 if self._scale.higher_is_better else -1
        scores = {rung: sign * result.values[column] for rung, result in self._results.items() if result.status == "ok"}
        tied = sorted(rung for rung, score in scores.items() if score == max(scores.values()))
        middles = tied[(len(tied) - 1) // 2 : len(tied) // 2 + 1]
        return min(middles, key=lambda rung: abs(rung - _FIRST_RUNGS[-1]), default=None)
