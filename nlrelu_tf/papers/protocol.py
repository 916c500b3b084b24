"""The terms in which a paper's protocol is written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from nlrelu_tf.data.dataset import HOLDOUT
from nlrelu_tf.reports.charts import Panel


@dataclass(frozen=True)
class Cell:
    """One setting that a paper trains, over all its seeds. It has `steps` or `epochs`."""

    dataset: str
    network: str
    activation: str
    learning_rate: float
    batch_size: int
    optimizer: str
    steps: int | None = None
    epochs: int | None = None
    beta: float | None = None
    positions: str | None = None
    hidden_layers: int | None = None
    initializer: str | None = None
    loss: str = "logits"
    folds: int = HOLDOUT


@dataclass(frozen=True)
class Grid:
    """A table's shape: the columns of the runs table that make its rows and its columns, and the metrics in it."""

    rows: tuple[str, ...]
    columns: tuple[str, ...]
    metrics: tuple[str, ...]


@dataclass(frozen=True)
class Item:
    """A table or a figure. `panels` makes a figure from the item's runs and their curves."""

    title: str
    cells: Sequence[Cell] = ()
    grid: Grid | None = None
    panels: Callable[[pd.DataFrame, pd.DataFrame], Sequence[Panel]] | None = None


@dataclass(frozen=True)
class Finding:
    """`status` is `supported`, `contradicted`, `inconclusive` or `not run`."""

    status: str
    evidence: str = ""


@dataclass(frozen=True)
class Claim:
    """`judge` takes the scored runs of `items`."""

    text: str
    items: tuple[str, ...]
    judge: Callable[[pd.DataFrame], Finding]


@dataclass(frozen=True)
class Paper:
    name: str
    citation: str
    seeds: int
    items: dict[str, Item]
    claims: Sequence[Claim]
    # Whether its claims need each trained network's activations measured.
    diagnoses: bool = False


def runs_of(runs: pd.DataFrame, *items: str) -> pd.DataFrame:
    """The rows of a `reproduce` study's runs that belong to any of `items`."""
    if runs.empty:
        return runs
    return runs[runs["items"].map(lambda names: not set(items).isdisjoint(names.split()))]
