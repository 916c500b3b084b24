"""Figures as data. Matplotlib is imported only when one is drawn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from nlrelu_tf.reports.drawing import NotebookFigure


@dataclass(frozen=True, eq=False)
class Series:
    """One line. `activation` gives its colour; without one, a panel's lines are shades of one scale.

    `tails` are the x and y of single runs that go on beyond the line, with NaN between runs.
    """

    label: str
    activation: str | None
    x: Any
    y: Any
    spread: Any = None
    tails: tuple[Any, Any] | None = None


@dataclass(frozen=True)
class Panel:
    """`level` series are horizontal references; `marked` are values of x to single out, `shaded` a range."""

    x_label: str
    y_label: str
    series: Sequence[Series]
    title: str = ""
    style: Literal["band", "bars"] = "band"
    log_x: bool = False
    log_y: bool = False
    levels: Sequence[Series] = ()
    marked: Sequence[float] = ()
    shaded: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False)
class DifferenceRow:
    """One comparison. The ends of its interval are NaN if it has none."""

    label: str
    activation: str
    word: str
    by_seed: np.ndarray
    low: float
    high: float
    margin: float


@dataclass(frozen=True)
class DifferencePanel:
    x_label: str
    interval_label: str
    rows: Sequence[DifferenceRow]


@dataclass(frozen=True)
class Chart:
    """`name` is the stem of its files. `note` is drawn on the figure, so that it stays with it."""

    name: str
    caption: str
    panels: Sequence[Panel | DifferencePanel]
    note: str = ""

    def draw(self) -> "NotebookFigure":
        from nlrelu_tf.reports.drawing import draw

        return draw(self)


def series_over_seeds(
    frame: pd.DataFrame, by: str, x: str, y: str, scale: float = 1, label: Callable[[Any], str] = str
) -> list[Series]:
    """A line for each value of `by`: the mean of `y` over seeds at each `x`, with its deviation."""
    lines = []
    coloured = by in ("activation", "variant") or frame["activation"].nunique() > 1
    for value, group in frame.groupby(by, sort=False):
        is_curve, tails = x in ("step", "epoch"), None
        points = group.groupby([x, "key" if is_curve else "seed"])[y].mean().astype(float).unstack() * scale
        if is_curve:
            points, tails = _split_where_a_run_stops(points.dropna(how="all").dropna(axis=1, how="all"))
        activation = group["activation"].iloc[0] if coloured else None
        lines.append(Series(label(value), activation, points.index, points.mean(axis=1), points.std(axis=1), tails))
    return lines


def _split_where_a_run_stops(points: pd.DataFrame) -> tuple[pd.DataFrame, tuple[Any, Any] | None]:
    """A mean over the runs that are left would jump each time that one stops."""
    # Folds may differ in size, and so in where their epochs end.
    points = points.interpolate("index", limit_area="inside")
    end = min((points[run].last_valid_index() for run in points), default=None)
    if end is None or end == points.index[-1]:
        return points, None
    tails = [points.loc[end:, run].dropna() for run in points]
    x = np.concatenate([np.append(tail.index, np.nan) for tail in tails])
    return points.loc[:end], (x, np.concatenate([np.append(tail, np.nan) for tail in tails]))
