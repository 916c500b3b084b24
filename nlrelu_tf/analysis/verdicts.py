"""From a difference to a word and a next step. The word is read off the interval, so the two can't disagree."""

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nlrelu_tf.analysis.intervals import ALPHA, FEWEST_SEEDS, Difference
from nlrelu_tf.tasks.scale import Scale

NO_VERDICT, INCONCLUSIVE, EQUIVALENT = "no verdict", "inconclusive", "equivalent"
MOST_SEEDS = 10_000
_MOST_EXAMPLE_FACTOR = 10**6
_FOUR_IN_FIVE = 0.84  # The normal quantile.


@dataclass(frozen=True)
class Verdict:
    """A difference, judged as one of `comparisons` that are looked at `looks` times. All of those hold together.

    Attributes:
        margin: The largest difference that doesn't matter. Without one, nothing is `equivalent`.
    """

    difference: Difference
    higher_is_better: bool = True
    margin: float = math.nan
    comparisons: int = 1
    looks: int = 1

    @property
    def interval(self) -> tuple[float, float]:
        return self.difference.interval(self._alpha)

    @property
    def word(self) -> str:
        if self.difference.seeds < FEWEST_SEEDS:
            return NO_VERDICT
        low, high = self.interval
        if -self.margin <= low and high <= self.margin:
            return EQUIVALENT
        if low > 0 or high < 0:
            return "better" if (low > 0) == self.higher_is_better else "worse"
        return INCONCLUSIVE

    @property
    def p_value(self) -> float:
        """Corrected for the looks, but not for the other comparisons."""
        return float(np.minimum(self.difference.p_value() * self.looks, 1))

    @property
    def seeds_needed(self) -> float:
        """How many in all would likely settle an inconclusive verdict, if the difference is real. Infinite if none."""
        if self.word != INCONCLUSIVE:
            return math.nan

        def is_enough(seeds: int) -> bool:
            bad_luck = _FOUR_IN_FIVE * math.sqrt(self.difference.seed_variance / seeds)
            return self._half_width(seeds) + bad_luck < self._decisive_width()

        return _first(range(self.difference.seeds + 1, MOST_SEEDS + 1), is_enough)

    @property
    def examples_factor(self) -> float:
        """Where no number of seeds would do, at least how many times as many examples it would take."""
        if self.seeds_needed != math.inf or not self.difference.examples:
            return math.nan
        percents = range(101, 100 * _MOST_EXAMPLE_FACTOR)
        return (
            _first(percents, lambda percent: self._half_width(math.inf, percent / 100) < self._decisive_width()) / 100
        )

    @property
    def is_beyond_seeds(self) -> bool:
        """Whether it would stay inconclusive wherever more seeds might still move the difference."""
        if self.word != INCONCLUSIVE:
            return False
        drift = self.difference.seeds_part(ALPHA, self.difference.seeds)
        return self._half_width(MOST_SEEDS) >= self._decisive_width(drift)

    @property
    def _alpha(self) -> float:
        # Every look sees the same examples, yet widening only the seeds' part lets errors reach 7%.
        return ALPHA / (self.comparisons * self.looks)

    def _half_width(self, seeds: float, more_examples: float = 1) -> float:
        return self.difference.half_width(self._alpha, seeds, more_examples)

    def _decisive_width(self, drift: float = 0) -> float:
        """The widest half-width that would leave out 0 or fit in the margin."""
        size = abs(self.difference.mean)
        return float(np.fmax(size + drift, self.margin - max(size - drift, 0)))


def tops_out_at_one(scale: Scale) -> bool:
    return scale.higher_is_better and Scale.of(scale.name).higher_is_better


def default_margin(scale: Scale, baseline_score: float) -> float:
    """0.01 for a score that tops out at 1, and 2% of the baseline's score for an error or a loss."""
    if not tops_out_at_one(scale):
        return float(f"{0.02 * abs(baseline_score):.1g}")
    # From 99%, losing a point would double the errors.
    return float(f"{np.clip((1 - baseline_score) / 4, 0.001, 0.01):.1g}")


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's adjusted p-values. NaN stands for a comparison that wasn't made."""
    adjusted = np.array(p_values, float)
    order = np.argsort(adjusted)[: np.count_nonzero(~np.isnan(adjusted))]
    adjusted[order] = np.minimum(np.maximum.accumulate(adjusted[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


def _first(counts: range, is_enough: Callable[[int], bool]) -> float:
    index = bisect.bisect_left(counts, True, key=is_enough)
    return counts[index] if index < len(counts) else math.inf
