"""From a table of runs to arrays of scores. Runs that share a seed are paired.

A table may have a column `examples`, with each run's `RunResult.examples`. Without it, intervals cover seeds only.
"""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nlrelu_tf.analysis.intervals import Difference, paired
from nlrelu_tf.analysis.verdicts import tops_out_at_one
from nlrelu_tf.tasks.scale import Scale

FAILED = ("not_converged", "diverged")


class Scores:
    """The judged metric on one split, for each value of the column `by`.

    Attributes:
        table: As `per_seed` gives it.
    """

    def __init__(self, runs: pd.DataFrame, by: str, split: str, scale: Scale):
        self.table = per_seed(runs, by, f"{split}_{scale.name}")
        self._runs, self._by, self._split, self._scale = runs[runs["status"] != "error"], by, split, scale

    def difference(self, candidate: Hashable, baseline: Hashable) -> Difference:
        return self.contrast({candidate: 1, baseline: -1})

    def contrast(self, weights: Mapping[Any, float]) -> Difference:
        """A weighted sum of the columns of `table`, in the seeds that have them all."""
        scores = self.table.reindex(columns=list(weights)).dropna()
        by_seed = scores.to_numpy() @ np.array(list(weights.values()), float)
        if scores.empty:
            return paired(by_seed)
        runs = [run for seed in scores.index for value in weights for run in self._groups[seed, value]]
        first = runs[0]
        # Each fold validates on other examples, but all are tested on the same ones.
        count = first[f"{self._split}_examples"] * len({self._block(run) for run in runs})
        resolution = sum(map(abs, weights.values())) / 2 / count if tops_out_at_one(self._scale) else 0.0
        if not all(self._split in run.get("examples", ()) for run in runs):
            return paired(by_seed, resolution=resolution)
        return paired(by_seed, (self._by_example(seed, weights) for seed in scores.index), resolution)

    @cached_property
    def _groups(self) -> dict[tuple[int, Any], list[dict[str, Any]]]:
        groups: dict[tuple[int, Any], list[dict[str, Any]]] = {}
        columns = dict.fromkeys(["seed", self._by, "fold", f"{self._split}_examples", "examples"])
        for run in self._runs[[name for name in columns if name in self._runs]].to_dict("records"):
            groups.setdefault((run["seed"], run[self._by]), []).append(run)
        return groups

    def _block(self, run: dict[str, Any]) -> int:
        return run.get("fold", 0) if self._split == "val" else 0

    def _by_example(self, seed: int, weights: Mapping[Any, float]) -> np.ndarray:
        blocks: dict[int, Any] = {}
        for value, weight in weights.items():
            runs = self._groups[seed, value]
            for run in runs:
                share = run["examples"][self._split].astype(float) * (weight / len(runs))
                blocks[self._block(run)] = blocks.get(self._block(run), 0) + share
        return np.concatenate([blocks[block] for block in sorted(blocks)]) * len(blocks)


def per_seed(runs: pd.DataFrame, by: str, column: str) -> pd.DataFrame:
    """A row per seed and a column per value of `by`. Runs that share both, such as folds, are averaged."""
    groups = runs[runs["status"] != "error"].groupby(["seed", by])[column]
    means, counts = groups.mean().unstack(by), groups.count().unstack(by)
    # A seed that lacks some of its folds isn't comparable with the others.
    return means.where(counts == counts.max().max()).reindex(columns=runs[by].dropna().unique()).astype(float)


def summarize(runs: pd.DataFrame, by: Sequence[str], columns: Sequence[str]) -> pd.DataFrame:
    """A row per group: its seeds, failures and errors, and each column's mean and deviation over seeds."""
    by = list(by)
    flags = runs[by].assign(failed=runs["status"].isin(FAILED), errors=runs["status"] == "error")
    table = flags.groupby(by, sort=False, dropna=False).sum()
    scored = runs[runs["status"] != "error"].groupby([*by, "seed"], sort=False, dropna=False)[list(columns)].mean()
    groups = scored.reset_index().groupby(by, sort=False, dropna=False)
    figures = groups.agg(
        seeds=("seed", "size"), **{f"{name}_{kind}": (name, kind) for name in columns for kind in ("mean", "std")}
    )
    table = table.reset_index().merge(figures.reset_index(), on=by, how="left")
    return table.assign(seeds=table["seeds"].fillna(0).astype(int))
