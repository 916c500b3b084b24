"""A paired difference and its uncertainty, over both seeds and examples. docs/statistics.md gives the method."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

ALPHA = 0.05
FEWEST_SEEDS = 3
_SMALLEST_P = 1e-100


@dataclass(frozen=True, eq=False)
class Difference:
    """The mean of paired differences, with the parts of its variance.

    Attributes:
        by_seed: The difference in each seed.
        seed_variance: Their variance.
        noise_variance: The part of that which comes from runs disagreeing at random on single examples.
        example_variance: The mean's variance from the sample of examples, which more seeds don't lessen.
        step: How far one more example could move the mean.
        examples: How many contributions each run had; 0 if the interval covers seeds only.
    """

    by_seed: np.ndarray
    seed_variance: float = math.nan
    noise_variance: float = 0.0
    example_variance: float = 0.0
    step: float = 0.0
    examples: int = 0

    @property
    def seeds(self) -> int:
        return len(self.by_seed)

    @property
    def mean(self) -> float:
        return float(self.by_seed.mean()) if self.seeds else math.nan

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        """Misses the truth with a chance of at most `alpha`."""
        reach = self.half_width(alpha, self.seeds)
        return self.mean - reach, self.mean + reach

    def half_width(self, alpha: float, seeds: float, more_examples: float = 1) -> float:
        """What it would be with this many seeds, and `more_examples` times the examples. NaN under three seeds."""
        if self.seeds < FEWEST_SEEDS:
            return math.nan
        # Each part takes its own quantile (Banerjee's interval). Pooled degrees of freedom miss too often at 3 seeds.
        quantile = _quantile(alpha, self.examples - 1 if self.examples > 1 else math.inf)
        from_examples = quantile * math.sqrt(self.example_variance / more_examples)
        # Examples on which the two differ may be so rare that the sample has none: the rule of three.
        unseen = -math.log(alpha / 2) * self.step / more_examples
        return math.hypot(from_examples, max(self.seeds_part(alpha, seeds), unseen))

    def seeds_part(self, alpha: float, seeds: float) -> float:
        """The half-width if these examples were all that mattered."""
        observed = _quantile(alpha, seeds - 1) ** 2 * self.seed_variance
        # A few seeds may agree by luck, but they can't truly vary less than their noise.
        least = _quantile(alpha, math.inf) ** 2 * self.noise_variance
        return math.sqrt(max(observed, least) / seeds)

    def p_value(self) -> float:
        """Two-sided: the `alpha` at which the interval just reaches 0."""
        if self.seeds < FEWEST_SEEDS:
            return math.nan
        low, high = _SMALLEST_P, 1.0
        for _ in range(45):
            middle = math.sqrt(low * high)
            if self.half_width(middle, self.seeds) < abs(self.mean):
                high = middle
            else:
                low = middle
        return high


def paired(by_seed: ArrayLike, by_example: Iterable[np.ndarray] | None = None, resolution: float = 0.0) -> Difference:
    """A two-way analysis of variance, with seeds and examples both drawn at random.

    Args:
        by_seed: The difference between two scores in each seed.
        by_example: For each seed, the difference between their examples' contributions. One seed is held in memory at
            a time. Without it the interval is that of the paired t-test.
        resolution: What one example is worth to a score that counts them. Scores that tie aren't free of noise.
    """
    values = np.asarray(by_seed, float)
    seeds = len(values)
    if seeds < FEWEST_SEEDS:
        return Difference(values)
    variance = float(values.var(ddof=1))
    seeds_only = Difference(values, max(variance, resolution**2))
    if by_example is None:
        return seeds_only

    total, squares = np.zeros(1), 0.0
    for row in by_example:
        centred = row - row.mean(dtype=float)
        total, squares = total + centred, squares + float(np.square(centred).sum())
    examples = len(total)
    if not math.isfinite(squares):
        return seeds_only
    between = float(np.square(total).sum()) / seeds
    example_square = between / max(examples - 1, 1)
    residual_square = max(squares - between, 0) / max((examples - 1) * (seeds - 1), 1)
    return Difference(
        values,
        variance,
        examples=examples,
        noise_variance=residual_square / examples,
        example_variance=max(example_square - residual_square, 0) / (seeds * examples),
        step=max(resolution, float(np.abs(total).max()) / (seeds * examples)),
    )


def _quantile(alpha: float, degrees_of_freedom: float) -> float:
    return -float(stdtrit(degrees_of_freedom, alpha / 2))
