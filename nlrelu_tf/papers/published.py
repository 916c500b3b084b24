"""The papers' figures, and the rule for whether a measurement agrees with one."""

import functools
import math
from importlib import resources
from typing import Any

import pandas as pd

from nlrelu_tf.analysis.scores import summarize
from nlrelu_tf.networks.blocks import INITIALIZER_ALIASES
from nlrelu_tf.papers.protocol import runs_of
from nlrelu_tf.tasks.scale import Scale

# Both papers judge accuracy.
ACCURACY = Scale.of("accuracy")
SETTING = (
    "paper_dataset",
    "network",
    "activation",
    "beta",
    "learning_rate",
    "hidden_layers",
    "initializer",
    "positions",
)
AGREEMENT_RULE = (
    "An accuracy agrees if it is within two standard errors of the published one, plus that figure's rounding. The "
    "error counts the seeds on both sides and the size of the split. A loss agrees within 25%, or two standard "
    "errors of the seeds. A published failure agrees if most runs failed."
)
_SPLITS = {"train": "train", "validation": "val", "test": "test"}
_PUBLISHED_SEEDS = {"liu2019": 10, "pedamonti2018": 1}
_ROUNDING_POINTS = {"liu2019": 0.005, "pedamonti2018": 0.05}
_LOSS_TOLERANCE = 0.25


@functools.cache
def published() -> pd.DataFrame:
    """A row per printed table cell. Accuracies are percentages."""
    with (resources.files("nlrelu_tf.papers") / "published.csv").open("rb") as file:
        return pd.read_csv(file, keep_default_na=False, na_values=[""])


def in_run_terms(cells: pd.DataFrame) -> pd.DataFrame:
    """Published cells, with their item, metric and setting spelt as in a runs table."""
    is_resnet = cells["network"].str.startswith("resnet")
    return cells.assign(
        item="table" + cells["table"].astype(str),
        paper_dataset=cells["dataset"],
        column=cells["split"].map(_SPLITS) + "_" + cells["metric"],
        initializer=cells["initializer"].replace(INITIALIZER_ALIASES).fillna("glorot_uniform"),
        positions=cells["positions"].where(cells["positions"].notna() | ~is_resnet, "ABC"),
    )


def setting_of(row: dict[str, Any]) -> tuple[object, ...]:
    return tuple(None if pd.isna(row[name]) else row[name] for name in SETTING)


def measure_cells(paper: str, item: str, runs: pd.DataFrame, metric: str) -> list[dict[str, Any]]:
    """A row for each setting of an item that was run, with the published cell's index and figures where it has one."""
    runs = runs_of(runs, item)
    if runs.empty:
        return []
    printed = in_run_terms(published().query("paper == @paper"))
    printed = printed[(printed["item"] == item) & (printed["column"] == metric)]
    by_setting = {setting_of(row): {**row, "index": index} for index, row in printed.to_dict("index").items()}
    scale, examples = 100 if metric.endswith("accuracy") else 1, f"{metric.partition('_')[0]}_examples"
    rows = []
    for row in summarize(runs, [*SETTING, "loss", "fraction", "comparable", examples], [metric]).to_dict("records"):
        row |= {"measured_mean": scale * row[f"{metric}_mean"], "measured_std": scale * row[f"{metric}_std"]}
        cell = by_setting.get(setting_of(row))
        judged = cell is not None and row["comparable"] and row["seeds"] > 0
        agreement = ("agrees" if _agrees(cell, row, row[examples]) else "differs") if judged and cell else ""
        rows.append({**row, "metric": metric, "published": cell, "agreement": agreement})
    return rows


def _agrees(cell: dict[str, Any], row: dict[str, Any], examples: int) -> bool:
    if cell["status"] == "not_converged":
        return row["failed"] > row["seeds"] / 2
    # Where one side has no deviation, the other's stands in.
    known = [deviation for deviation in (row["measured_std"], cell["std"]) if pd.notna(deviation)] or [0.0]
    variance = known[0] ** 2 / row["seeds"] + known[-1] ** 2 / _PUBLISHED_SEEDS[cell["paper"]]
    gap = abs(row["measured_mean"] - cell["mean"])
    if cell["metric"] == "loss":
        return gap <= max(_LOSS_TOLERANCE * cell["mean"], 2 * math.sqrt(variance))
    # A failed run widens the deviation so much that any mean would seem to agree.
    if row["failed"]:
        return False
    variance += cell["mean"] * (100 - cell["mean"]) / examples
    return gap <= 2 * math.sqrt(variance) + _ROUNDING_POINTS[cell["paper"]]
