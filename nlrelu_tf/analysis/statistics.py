"""Every test and interval. Runs that share a seed are paired, and a seed is the unit of evidence."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

ALPHA = 0.05
FEWEST_SEEDS = 3
FAILED = ("not_converged", "diverged")
NO_VERDICT = "no verdict"
VERDICT_COLUMNS = (
    *("activation", "baseline", "verdict", "difference", "ci_low", "ci_high", "p_value", "p_holm"),
    *("seeds", "failed", "baseline_failed"),
)


@dataclass(frozen=True)
class Difference:
    """A mean over seeds, with its 95% interval and two-sided p-value. Under three seeds those are NaN."""

    mean: float
    low: float
    high: float
    p_value: float
    seeds: int


@dataclass(frozen=True)
class Choice:
    """The candidate with the best validation accuracy, and all that can't be told from it (none under three seeds)."""

    best: Any
    plausible: tuple[Any, ...]


def per_seed(runs: pd.DataFrame, by: str, metric: str) -> pd.DataFrame:
    """A row per seed and a column per value of `by`. Runs that share both, such as folds, are averaged."""
    groups = runs[runs["status"] != "error"].groupby(["seed", by])[metric]
    means, counts = groups.mean().unstack(by), groups.count().unstack(by)
    # A seed that lacks some of its folds isn't comparable with the others.
    return means.where(counts == counts.max().max()).reindex(columns=runs[by].dropna().unique()).astype(float)


def resolution(runs: pd.DataFrame, metric: str) -> float:
    """The smallest step that a metric can take: one example, for an accuracy."""
    split, _, kind = metric.partition("_")
    return 1 / runs[f"{split}_examples"].max() if kind == "accuracy" and len(runs) else 0.0


def mean_difference(differences: pd.Series, step: float = 0.0) -> Difference:
    """A paired t-test. The deviation counts as at least `step`: scores that tie by rounding aren't free of noise."""
    values = differences.dropna().to_numpy(float)
    mean = float(values.mean()) if len(values) else math.nan
    if len(values) < FEWEST_SEEDS:
        return Difference(mean, math.nan, math.nan, math.nan, len(values))
    error = max(values.std(ddof=1), step, np.finfo(float).eps) / math.sqrt(len(values))
    low, high = stats.t.interval(1 - ALPHA, len(values) - 1, mean, error)
    return Difference(
        mean, float(low), float(high), float(2 * stats.t.sf(abs(mean) / error, len(values) - 1)), len(values)
    )


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's adjusted p-values. NaN stands for a comparison that wasn't made."""
    adjusted = np.array(p_values, float)
    order = np.argsort(adjusted)[: np.count_nonzero(~np.isnan(adjusted))]
    adjusted[order] = np.minimum(np.maximum.accumulate(adjusted[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


def verdicts(
    runs: pd.DataFrame, pairs: Sequence[tuple[Hashable, Hashable]], by: str = "variant", metric: str = "test_accuracy"
) -> pd.DataFrame:
    """A row for each (candidate, baseline) among the values of `by`, with Holm's correction over them all."""
    scores = per_seed(runs, by, metric).reindex(columns=list(dict.fromkeys(name for pair in pairs for name in pair)))
    failures = runs[runs["status"].isin(FAILED)][by].value_counts()
    step = resolution(runs, metric)
    tests = [mean_difference(scores[candidate] - scores[baseline], step) for candidate, baseline in pairs]
    rows = []
    for pair, test, adjusted in zip(pairs, tests, holm([test.p_value for test in tests]), strict=True):
        verdict = "inconclusive" if adjusted >= ALPHA else "better" if test.mean > 0 else "worse"
        figures = (test.mean, test.low, test.high, test.p_value, adjusted, test.seeds)
        rows.append(
            (
                *pair,
                NO_VERDICT if math.isnan(adjusted) else verdict,
                *figures,
                *(failures.get(name, 0) for name in pair),
            )
        )
    return pd.DataFrame(rows, columns=VERDICT_COLUMNS)


def choose(runs: pd.DataFrame, by: str) -> Choice | None:
    """Chooses a value of `by` on validation data alone. None if no candidate has learned anything yet."""
    candidates = runs[runs[by].isin(runs.loc[runs["status"] == "ok", by])]
    # However well its other seeds did, a candidate that diverged loses to one that never did.
    stable = candidates[~candidates[by].isin(candidates.loc[candidates["status"] == "diverged", by])]
    candidates = stable if len(stable) else candidates
    scores = per_seed(candidates, by, "val_accuracy").dropna(axis=1, how="all").sort_index(axis=1)
    if scores.empty:
        return None
    shared = scores.dropna()
    best = (shared if len(shared) else scores).mean().idxmax()
    rivals = verdicts(candidates, [(other, best) for other in scores if other != best], by, "val_accuracy")
    if scores[best].count() < FEWEST_SEEDS:
        return Choice(best, ())
    return Choice(best, tuple(sorted([best, *rivals.loc[rivals["verdict"] != "worse", "activation"]])))


def summarize(runs: pd.DataFrame, by: Sequence[str], metrics: Sequence[str]) -> pd.DataFrame:
    """A row per group: its seeds, failures and errors, and each metric's mean and deviation over seeds."""
    by = list(by)
    flags = runs[by].assign(failed=runs["status"].isin(FAILED), errors=runs["status"] == "error")
    table = flags.groupby(by, sort=False, dropna=False).sum()
    scored = runs[runs["status"] != "error"].groupby([*by, "seed"], sort=False, dropna=False)[list(metrics)].mean()
    groups = scored.reset_index().groupby(by, sort=False, dropna=False)
    figures = groups.agg(
        seeds=("seed", "size"), **{f"{m}_{kind}": (m, kind) for m in metrics for kind in ("mean", "std")}
    )
    table = table.reset_index().merge(figures.reset_index(), on=by, how="left")
    return table.assign(seeds=table["seeds"].fillna(0).astype(int))
