"""Chooses among candidates, such as values of β, on validation data alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nlrelu_tf.analysis.intervals import FEWEST_SEEDS
from nlrelu_tf.analysis.scores import Scores, per_seed
from nlrelu_tf.analysis.verdicts import Verdict
from nlrelu_tf.tasks.scale import Scale

# Equal counts of hits, averaged in float32 or in another order, differ by less than this share.
_ROUNDING = 2e-7


@dataclass(frozen=True, eq=False)
class Choice:
    """`tied` are the candidates that share the best mean score, and `best` is the one of them with the lowest loss."""

    best: Any
    tied: tuple[Any, ...]
    scores: Scores
    higher_is_better: bool

    @cached_property
    def plausible(self) -> tuple[Any, ...]:
        """The best, and all that aren't clearly worse. Empty under three seeds."""
        table = self.scores.table
        if table[self.best].count() < FEWEST_SEEDS:
            return ()
        rivals = [rival for rival in table.dropna(axis=1, how="all") if rival != self.best]

        def is_worse(rival: Any) -> bool:
            difference = self.scores.difference(rival, self.best)
            return Verdict(difference, self.higher_is_better, comparisons=len(rivals)).word == "worse"

        return tuple(sorted([self.best, *(rival for rival in rivals if not is_worse(rival))]))


def choose(runs: pd.DataFrame, by: str, scale: Scale) -> Choice | None:
    """Chooses a value of the column `by`. None if no candidate has learned anything yet."""
    candidates = runs[runs[by].isin(runs.loc[runs["status"] == "ok", by])]
    # However well its other seeds did, a candidate that diverged loses to one that never did.
    stable = candidates[~candidates[by].isin(candidates.loc[candidates["status"] == "diverged", by])]
    candidates = stable if len(stable) else candidates
    scores = Scores(candidates, by, "val", scale)
    table = scores.table.dropna(axis=1, how="all").sort_index(axis=1)
    if table.empty:
        return None
    shared = table.dropna()
    table = shared if len(shared) else table
    means = table.mean()
    top = means.max() if scale.higher_is_better else means.min()
    tied = tuple(means.index[np.isclose(means, top, rtol=_ROUNDING, atol=0)].tolist())
    losses = per_seed(candidates, by, "val_loss").loc[table.index].mean().fillna(np.inf)
    return Choice(min(tied, key=losses.get), tied, scores, scale.higher_is_better)
