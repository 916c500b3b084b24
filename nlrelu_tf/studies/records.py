"""A study's records, read into tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from nlrelu_tf.studies.plan import Plan
from nlrelu_tf.studies.store import Store

_SPLITS = ("train", "val", "test")
_LEADING = ("network", "dataset", "activation", "beta", "learning_rate", "seed", "steps", "status")
_TIMES = ("seconds", "steps_trained", "best_step", "step_seconds", "latency_seconds")
_FLAGS = ("until_flat", "rate_chosen", "still_learning")
_CURVE_LABELS = ["key", "network", "activation", "variant", "learning_rate", "seed"]


class Records:
    """What a folder held for a plan at one moment. Columns that a plan or a record lacks take their defaults.

    Attributes:
        scored, trials: A row per run that has ended: those that are judged, and those of a search for rates.
        examples: By key, each run's contributions to the judged metric.
    """

    def __init__(self, store: Store, plan: Plan):
        self._plan = plan
        self.examples: dict[str, Mapping[str, np.ndarray]] = {}
        self._curves: dict[str, tuple[tuple[str, ...], np.ndarray]] = {}
        keys, outcomes = dict.fromkeys(row["key"] for row in plan.rows), {}
        for key in keys:
            if result := store.read_result(key):
                outcomes[key] = {"status": result.status, **result.values}
                self.examples[key] = result.examples
                # Kept as lists, thousands of curves would have the garbage collector scan them again and again.
                self._curves[key] = tuple(result.curve), np.array(list(result.curve.values()), float).T
        self.planned, self.pending = len(keys), len(keys) - len(outcomes)
        self.damaged = sorted(store.damaged.values())
        ended = self._table([{**row, **outcomes[row["key"]]} for row in plan.rows if row["key"] in outcomes])
        is_trial = ended["role"] == "rate_search"
        self.scored, self.trials = (
            ended[rows].drop(columns="role").reset_index(drop=True) for rows in (~is_trial, is_trial)
        )

    def curves(self) -> pd.DataFrame:
        """A row per point of each scored run's curve."""
        curves = [self._curves[key] for key in self.scored["key"]]
        expected = ["step", "epoch", *self._metric_columns(_SPLITS[:2])]
        columns = list(dict.fromkeys([*expected, *(name for names, _ in curves for name in names)]))
        lengths = np.array([len(points) for _, points in curves], int)
        values = np.full((lengths.sum(), len(columns)), np.nan)
        for (names, points), end in zip(curves, lengths.cumsum(), strict=True):
            if len(points):
                values[end - len(points) : end, [columns.index(name) for name in names]] = points
        labels = self.scored.loc[np.repeat(self.scored.index, lengths), _CURVE_LABELS]
        return labels.reset_index(drop=True).join(pd.DataFrame(values, columns=columns))

    def _metric_columns(self, splits: tuple[str, ...]) -> list[str]:
        return [f"{split}_{name}" for split in splits for name in ("loss", self._plan.scale.name)]

    def _table(self, rows: list[dict[str, Any]]) -> pd.DataFrame:
        runs = pd.DataFrame(rows)
        measured = [name for name in runs if name.partition("_")[0] in _SPLITS and not name.endswith("_examples")]
        metrics = [*self._metric_columns(_SPLITS), *measured]
        planned = self._plan.rows[0] if self._plan.rows else ()
        assumed = ("variant", "key", "role", "schedule", *_TIMES, *_FLAGS, "error")
        runs = runs.reindex(columns=list(dict.fromkeys([*_LEADING, *metrics, "seconds", *planned, *runs, *assumed])))
        runs = runs.astype(dict.fromkeys(["beta", "learning_rate", *metrics, *_TIMES], float))
        return runs.assign(**{name: runs[name].eq(True) for name in _FLAGS})
