"""How often verdicts are wrong, and how often they find what is there, in simulated studies with a known truth.

    python experiments/interval_error_rates.py [accuracy] [auc] [rmse] [--hits fashion-hits.npz]

The three metrics take about ten minutes. docs/statistics.md has the results.
"""

import argparse
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import ndtri

from nlrelu_tf.analysis.intervals import Difference, paired
from nlrelu_tf.analysis.sequential import looks
from nlrelu_tf.analysis.verdicts import INCONCLUSIVE, Verdict
from nlrelu_tf.tasks.metrics import METRICS

SEEDS = (3, 5, 10, 20, 40)
EXAMPLES, STUDIES = (200, 1_000, 10_000), 400
# The real difference, and also the margin: 2 points of an accuracy of 90%, 0.02 of an AUC of 0.9 or an RMSE of 1.
GAP = 0.02
_LEVEL, _POSITIVES = 0.9, 0.1


@dataclass(frozen=True)
class World:
    """How two activations' outputs vary, as deviations beside an example's own difficulty, whose deviation is 1.

    Attributes:
        seed: A run's quality, on all examples at once.
        example: An activation's lasting strength on an example, in every seed.
        noise: One run on one example.
    """

    seed: float
    example: float
    noise: float


WORLDS = {"seeds": World(0.05, 0.03, 0.2), "both": World(0.01, 0.1, 0.2), "examples": World(0.001, 0.2, 0.03)}


def contributions(
    metric: str, world: World, gaps: Sequence[float], seeds: int, examples: int, generator: np.random.Generator
) -> Iterator[np.ndarray]:
    """A seed × example array for each activation, whose true score is its gap above the level."""
    difficulty = generator.laplace(0, 0.5**0.5, examples) if metric == "rmse" else generator.standard_normal(examples)
    labels = (generator.random(examples) < _POSITIVES).astype(int)
    variance = 1 + world.example**2 + world.noise**2
    for gap in gaps:
        quality = generator.normal(0, world.seed, (seeds, 1))
        lasting = difficulty + generator.normal(0, world.example, examples)
        outputs = lasting + generator.normal(0, world.noise, (seeds, examples))
        if metric == "accuracy":
            y, predictions = np.ones(examples, int), 0.5 + outputs + quality
            predictions += ndtri(_LEVEL + gap) * math.sqrt(variance + world.seed**2)
        elif metric == "auc":
            separation = ndtri(_LEVEL + gap) * math.sqrt(2 * variance + world.seed**2)
            y, predictions = labels, outputs + labels * (separation + quality)
        else:
            size = (1 + gap) * np.exp(quality - world.seed**2 / 2) / math.sqrt(variance)
            y, predictions = np.zeros(examples), outputs * size
        yield np.array([METRICS[metric].contributions(y, run) for run in predictions])


def by_seeds(differences: np.ndarray, counts: Sequence[int], counts_examples: bool) -> dict[int, Difference]:
    """The difference after each number of seeds."""
    resolution = counts_examples / differences.shape[1]
    return {count: paired(differences[:count].mean(1), differences[:count], resolution) for count in counts}


def verdict_at(differences: dict[int, Difference], seeds: int | str, margin: float) -> Verdict:
    """With `seeds="auto"`, that of the look at which a study would stop."""
    if isinstance(seeds, int):
        return Verdict(differences[seeds], margin=margin)
    counts = looks(max(differences))
    for count in counts:
        verdict = Verdict(differences[count], margin=margin, looks=len(counts))
        if verdict.word != INCONCLUSIVE or verdict.is_beyond_seeds:
            break
    return verdict


def misses(verdict: Verdict, truth: float) -> bool:
    low, high = verdict.interval
    return not low <= truth <= high


def simulate(metric: str, world: World, examples: int, studies: int, seeds: Sequence[int] = SEEDS) -> pd.DataFrame:
    """For each number of seeds, the share of studies with each outcome."""
    generator, rows = np.random.default_rng(zlib.crc32(repr((metric, world, examples)).encode())), []
    for _ in range(studies):
        baseline, *rivals = contributions(metric, world, (0, 0, GAP), max(seeds), examples, generator)
        equal, apart = (by_seeds(rival - baseline, seeds, metric != "rmse") for rival in rivals)
        for plan in _plans(seeds):
            # A margin would hide some false differences behind `equivalent`.
            on_equal, on_apart = (verdict_at(each, plan, math.nan) for each in (equal, apart))
            outcomes = {
                "false difference": on_equal.word != INCONCLUSIVE,
                "false equivalent": verdict_at(apart, plan, GAP).word == "equivalent",
                "misses": misses(on_apart, GAP),
                "finds difference": on_apart.word == "better",
                "finds equivalent": verdict_at(equal, plan, GAP).word == "equivalent",
            }
            rows.append({"seeds": plan, **outcomes})
    return pd.DataFrame(rows).groupby("seeds", sort=False).mean()


def resample(differences: np.ndarray, examples: int, studies: int, seeds: Sequence[int] = SEEDS) -> pd.DataFrame:
    """The same for studies drawn from real runs, whose mean over all seeds and examples is the truth."""
    generator, truth, rows = np.random.default_rng(examples), differences.mean(), []
    for _ in range(studies):
        picks = (
            generator.integers(len(differences), size=max(seeds)),
            generator.integers(differences.shape[1], size=examples),
        )
        drawn = by_seeds(differences[np.ix_(*picks)].astype(float), seeds, True)
        for plan in _plans(seeds):
            verdict = verdict_at(drawn, plan, math.nan)
            seeds_only = replace(verdict, difference=paired(verdict.difference.by_seed, resolution=1 / examples))
            outcomes = {
                "misses": misses(verdict, truth),
                "misses, seeds only": misses(seeds_only, truth),
                "finds difference": verdict.word == "better",
                "width": verdict.interval[1] - verdict.interval[0],
                "width, seeds only": seeds_only.interval[1] - seeds_only.interval[0],
            }
            rows.append({"seeds": plan, **outcomes})
    return pd.DataFrame(rows).groupby("seeds", sort=False).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("metrics", nargs="*")
    parser.add_argument("--hits", help="An .npz with seed × example hits under `relu` and `nlrelu`.")
    arguments = parser.parse_args()
    for metric in arguments.metrics:
        tables = {
            (name, examples): simulate(metric, world, examples, STUDIES)
            for name, world in WORLDS.items()
            for examples in EXAMPLES
        }
        _show(metric, pd.concat(tables, names=["world", "examples"]))
    if arguments.hits:
        with np.load(arguments.hits) as hits:
            differences = hits["nlrelu"].astype(np.int8) - hits["relu"].astype(np.int8)
        sizes = {examples: resample(differences, examples, 1000) for examples in (200, 360, 1_000, 10_000)}
        _show(arguments.hits, pd.concat(sizes, names=["examples"]))


def _plans(seeds: Sequence[int]) -> list[int | str]:
    return [*seeds, "auto"] if len(looks(max(seeds))) > 1 else [*seeds]


def _show(title: str, shares: pd.DataFrame) -> None:
    print(f"{title}, in percent\n{(100 * shares).round(2).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
