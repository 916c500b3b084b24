"""Verdicts on pairs of groups in a table of runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nlrelu_tf.analysis.intervals import FEWEST_SEEDS
from nlrelu_tf.analysis.scores import FAILED, Scores, per_seed
from nlrelu_tf.analysis.verdicts import INCONCLUSIVE, NO_VERDICT, Verdict, default_margin, holm
from nlrelu_tf.tasks.scale import Scale

NOTHING_LEARNED = "no run of either side learned"
_COLUMNS = (
    *("activation", "baseline", "verdict", "difference", "ci_low", "ci_high", "p_value", "p_holm"),
    *("seeds", "failed", "baseline_failed", "margin", "interval", "seeds_needed", "examples_needed", "reason"),
)


@dataclass(frozen=True, eq=False)
class Comparison:
    """A candidate against its baseline, with the runs of each that were scored."""

    candidate: Any
    baseline: Any
    verdict: Verdict
    candidate_runs: pd.DataFrame
    baseline_runs: pd.DataFrame

    @property
    def runs(self) -> pd.DataFrame:
        return pd.concat([self.candidate_runs, self.baseline_runs])

    @property
    def failures(self) -> list[int]:
        """The candidate's, then the baseline's."""
        return [int(runs["status"].isin(FAILED).sum()) for runs in (self.candidate_runs, self.baseline_runs)]

    @property
    def reason(self) -> str:
        """Why there is no verdict, if there is none."""
        sizes = [len(self.candidate_runs), len(self.baseline_runs)]
        if all(sizes) and self.failures == sizes:
            return NOTHING_LEARNED
        return f"it takes {FEWEST_SEEDS} paired seeds" if self.verdict.word == NO_VERDICT else ""

    @property
    def word(self) -> str:
        return NO_VERDICT if self.reason else self.verdict.word

    @property
    def interval(self) -> tuple[float, float]:
        return (math.nan, math.nan) if self.reason else self.verdict.interval

    @property
    def examples_needed(self) -> float:
        """At least how many test examples it would take, where no number of seeds would do."""
        return float(np.ceil(self.verdict.examples_factor * self.baseline_runs["test_examples"].max()))

    @property
    def is_settled(self) -> bool:
        """Whether more seeds would be of no use."""
        if self.reason:
            return self.reason == NOTHING_LEARNED
        return self.word != INCONCLUSIVE or self.verdict.is_beyond_seeds


def compare_pairs(
    runs: pd.DataFrame,
    pairs: Sequence[Sequence[Any]],
    scale: Scale,
    *,
    by: str = "variant",
    split: str = "test",
    margin: float | None = None,
    looks: int = 1,
) -> list[Comparison]:
    """Judges each (candidate, baseline) among the values of `by`. A `margin` of None takes the default; NaN, none."""
    if not pairs:
        return []
    scores, scored = Scores(runs, by, split, scale), runs[runs["status"] != "error"]
    # The margin is a choice, so it comes from validation data where there is any.
    levels = per_seed(runs, by, f"val_{scale.name}").mean().fillna(scores.table.mean())
    comparisons = []
    for candidate, baseline in pairs:
        allowed = default_margin(scale, levels.get(baseline, math.nan)) if margin is None else margin
        verdict = Verdict(scores.difference(candidate, baseline), scale.higher_is_better, allowed, len(pairs), looks)
        sides = (scored[scored[by] == name] for name in (candidate, baseline))
        comparisons.append(Comparison(candidate, baseline, verdict, *sides))
    return comparisons


def verdict_frame(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    """The table that `Study.verdicts` returns."""
    p_values = [math.nan if each.reason else each.verdict.p_value for each in comparisons]
    rows = []
    for each, p_value, adjusted in zip(comparisons, p_values, holm(p_values), strict=True):
        difference = each.verdict.difference
        covered = "" if each.reason else "seeds and examples" if difference.examples else "seeds only"
        needed = (math.nan, math.nan) if each.reason else (each.verdict.seeds_needed, each.examples_needed)
        found = (each.candidate, each.baseline, each.word, difference.mean, *each.interval, p_value, adjusted)
        rows.append((*found, difference.seeds, *each.failures, each.verdict.margin, covered, *needed, each.reason))
    return pd.DataFrame(rows, columns=_COLUMNS)
