"""The tables and panels that every kind of study makes from its runs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from nlrelu_tf.analysis.choice import Choice
from nlrelu_tf.analysis.scores import FAILED, summarize
from nlrelu_tf.reports.charts import Chart, Panel, Series, series_over_seeds
from nlrelu_tf.reports.tables import MISSING, Table
from nlrelu_tf.reports.units import Units, units_of
from nlrelu_tf.tasks.scale import Scale

OVER_SEEDS = "Mean ± standard deviation over seeds"
_MOST_FAILURES_LISTED = 200
_RARELY_VARIED = ("dataset", "positions", "hidden_layers", "initializer", "loss", "fold")
_COSTS = {
    "seconds": ("Training time (s)", 1),
    "steps_trained": ("Steps", 1),
    "best_step": ("Best step", 1),
    "step_seconds": ("A step (ms)", 1e3),
    "latency_seconds": ("Inference (µs an example)", 1e6),
}


def metric_panel(
    frame: pd.DataFrame, by: str, x: str, x_label: str, column: str, scale: Scale, label: Callable[[Any], str] = str
) -> Panel:
    """A column of runs or of curves against `x`. `scale` is that of the study's judged metric."""
    units = units_of(column, scale)
    series = series_over_seeds(frame, by, x, column, units.factor, label)
    return Panel(x_label, units.heading(column.partition("_")[0]), series, log_y=not units.scale.higher_is_better)


def curve_panels(curves: pd.DataFrame, by: str, columns: Sequence[str], scale: Scale) -> list[Panel]:
    return [metric_panel(curves, by, "step", "Training step", column, scale) for column in columns]


def curve_charts(curves: pd.DataFrame, scale: Scale) -> list[Chart]:
    wanted = dict.fromkeys(["train_loss", "val_loss", f"val_{scale.name}"])
    panels = curve_panels(curves, "variant", [name for name in wanted if curves[name].notna().any()], scale)
    caption = "Learning curves: mean ± standard deviation over the runs that didn't diverge."
    if any(line.tails for panel in panels for line in panel.series):
        caption += " Once an activation's first run has stopped, the others go on as thin lines."
    return [Chart("learning_curves", caption, panels)] if panels else []


def rate_charts(runs: pd.DataFrame, scale: Scale) -> list[Chart]:
    runs = runs[runs["status"] != "error"]
    if runs.empty:
        return []
    score = metric_panel(runs, "variant", "learning_rate", "Learning rate", f"val_{scale.name}", scale)
    flags = runs.assign(failed=runs["status"].isin(FAILED))
    shares = [
        replace(line, spread=None) for line in series_over_seeds(flags, "variant", "learning_rate", "failed", 100)
    ]
    panels = [
        replace(panel, style="bars", log_x=True) for panel in (score, Panel("Learning rate", "Failed runs (%)", shares))
    ]
    caption = f"Validation {scale.label} (mean ± standard deviation over seeds) and failures at each rate."
    return [Chart("learning_rates", caption, panels)]


def beta_panel(
    runs: pd.DataFrame, baseline_runs: pd.DataFrame, choice: Choice | None, scale: Scale, title: str = ""
) -> Panel:
    """The validation score against β, with the baseline's as a level if it was run."""
    units, column = Units(scale), f"val_{scale.name}"
    levels = [
        Series(
            row["variant"], row["activation"], None, *(units.factor * row[f"{column}_{of}"] for of in ("mean", "std"))
        )
        for row in summarize(baseline_runs, ["variant", "activation"], [column]).query("seeds > 0").to_dict("records")
    ]
    plausible = choice.plausible if choice else ()
    return Panel(
        "β",
        units.heading("val"),
        series_over_seeds(runs[runs["status"] != "error"], "activation", "beta", column, units.factor),
        title=title,
        style="bars",
        levels=levels,
        marked=choice.tied if choice else (),
        shaded=(min(plausible), max(plausible)) if len(plausible) > 1 else None,
    )


def summary_table(
    name: str, caption: str, summary: pd.DataFrame, labels: dict[str, str], splits: Sequence[str], scale: Scale
) -> Table:
    """`labels` maps the columns that name a row to their headings."""
    units = Units(scale)
    cells = {
        header: summary[column].map(lambda v: f"{v:g}" if isinstance(v, float) else v)
        for column, header in labels.items()
    }
    for split in splits:
        means, deviations = (summary[f"{split}_{scale.name}_{of}"] for of in ("mean", "std"))
        cells[units.heading(split)] = list(map(units.score, means, deviations))
    cells |= {"Seeds": summary["seeds"], "Failed": summary["failed"]}
    if summary["errors"].any():
        cells["Errors"] = summary["errors"]
    return Table(name, caption, pd.DataFrame(cells))


def rate_search_tables(trials: pd.DataFrame, runs: pd.DataFrame, scale: Scale) -> list[Table]:
    """A row per rate and a column per activation, if there was a search."""
    units, scored = Units(scale), trials[trials["status"] != "error"]
    if scored.empty:
        return []
    cells: dict[str, dict[float, str]] = {}
    for (variant, rate), group in scored.groupby(["variant", "learning_rate"], sort=False):
        # One search serves every β, and its own β may be none of them.
        served = runs["variant"] == variant
        served = served if served.any() else runs["activation"] == group["activation"].iloc[0]
        is_chosen = (runs.loc[served, "learning_rate"] == rate).any()
        remark = " (chosen)" if is_chosen else " (failed)" if group["status"].isin(FAILED).any() else ""
        cells.setdefault(variant, {})[rate] = units.score(group[f"val_{scale.name}"].mean()) + remark
    table = pd.DataFrame(cells).sort_index().fillna(MISSING).rename(index="{:g}".format)
    caption = f"{units.heading('val')} in the search for rates. Of equal scores, the middle rate wins."
    return [Table("rate_search", caption, table.reset_index(names="Learning rate"))]


def cost_tables(runs: pd.DataFrame) -> list[Table]:
    """Medians, since a worker's first run also compiles."""
    medians = runs[runs["status"].isin(["ok", "not_converged"])].groupby("variant", sort=False)[list(_COSTS)].median()
    if not runs["until_flat"].any():
        medians = medians.drop(columns=["steps_trained", "best_step"])
    medians = medians.dropna(axis=1, how="all")
    if medians.empty:
        return []

    def figure(value: float) -> str:
        return MISSING if pd.isna(value) else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    cells = {_COSTS[name][0]: (medians[name] * _COSTS[name][1]).map(figure) for name in medians}
    return [Table("cost", "Cost: the median run.", pd.DataFrame(cells).reset_index(names="Activation"))]


def failure_table(runs: pd.DataFrame) -> Table | None:
    failed = runs[runs["status"] != "ok"]
    if failed.empty:
        return None
    varied = [name for name in _RARELY_VARIED if name in runs and runs[name].nunique() > 1]
    columns = {
        "network": "Network",
        "variant": "Activation",
        "learning_rate": "Learning rate",
        **{name: name.replace("_", " ").capitalize() for name in varied},
        "seed": "Seed",
        "status": "Status",
        "steps_trained": "Steps trained",
        "error": "Error",
    }
    cells = failed[list(columns)].dropna(axis=1, how="all").head(_MOST_FAILURES_LISTED).astype(object).fillna("")
    caption = (
        f"{len(failed)} of {len(runs)} runs failed. A diverged run scores as a constant prediction would; a run with "
        "an error isn't scored."
    )
    return Table(
        "failures", caption, cells.map(lambda v: f"{v:g}" if isinstance(v, float) else v).rename(columns=columns)
    )
