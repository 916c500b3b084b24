"""The tables, panels and sentences that every kind of study makes from its runs."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from nlrelu_tf.analysis.statistics import FEWEST_SEEDS, NO_VERDICT, Choice, summarize
from nlrelu_tf.reports.charts import Panel, Series, series_over_seeds
from nlrelu_tf.reports.tables import Table, interval, number, percent, points

METRIC_LABELS = {
    "train_loss": "Training loss",
    "train_accuracy": "Training accuracy (%)",
    "val_loss": "Validation loss",
    "val_accuracy": "Validation accuracy (%)",
    "test_accuracy": "Test accuracy (%)",
}
_MOST_FAILURES_LISTED = 200
_RARELY_VARIED = ("dataset", "positions", "hidden_layers", "initializer", "loss", "fold")


def metric_panel(
    frame: pd.DataFrame, by: str, x: str, x_label: str, metric: str, label: Callable[[Any], str] = str, **options: Any
) -> Panel:
    """A metric against `x`, from runs or from curves."""
    is_accuracy = metric.endswith("accuracy")
    series = series_over_seeds(frame, by, x, metric, 100 if is_accuracy else 1, label)
    return Panel(x_label, METRIC_LABELS[metric], series, log_y=not is_accuracy, **options)


def curve_panels(curves: pd.DataFrame, by: str, metrics: tuple[str, ...]) -> list[Panel]:
    return [metric_panel(curves, by, "step", "Training step", metric) for metric in metrics]


def beta_panel(runs: pd.DataFrame, choice: Choice | None, title: str = "") -> Panel:
    """Validation accuracy against β, with ReLU's as a level if it was run."""
    scored = runs[runs["status"] != "error"]
    relu = summarize(scored[scored["activation"] == "relu"], ["activation"], ["val_accuracy"])
    levels = [
        Series("relu", "relu", None, 100 * row.val_accuracy_mean, 100 * row.val_accuracy_std)
        for row in relu.itertuples()
    ]
    plausible = choice.plausible if choice else ()
    return Panel(
        "β",
        METRIC_LABELS["val_accuracy"],
        series_over_seeds(scored[scored["activation"] == "nlrelu"], "activation", "beta", "val_accuracy", 100),
        title=title,
        style="bars",
        levels=levels,
        marked=choice.best if choice else None,
        shaded=(min(plausible), max(plausible)) if len(plausible) > 1 else None,
    )


def summary_table(
    name: str, caption: str, summary: pd.DataFrame, labels: dict[str, str], metrics: tuple[str, ...]
) -> Table:
    cells = {
        header: summary[column].map(lambda v: f"{v:g}" if isinstance(v, float) else v)
        for column, header in labels.items()
    }
    for metric in metrics:
        cells[METRIC_LABELS[metric]] = list(map(percent, summary[f"{metric}_mean"], summary[f"{metric}_std"]))
    cells |= {"Seeds": summary["seeds"], "Failed": summary["failed"]}
    if summary["errors"].any():
        cells["Errors"] = summary["errors"]
    return Table(name, caption, pd.DataFrame(cells))


def verdict_table(verdicts: pd.DataFrame) -> Table:
    cells = {
        "Activation": verdicts["activation"],
        "Baseline": verdicts["baseline"],
        "Verdict": verdicts["verdict"],
        "Difference": verdicts["difference"].map(points),
        "95% interval": list(map(interval, verdicts["ci_low"], verdicts["ci_high"])),
        "p (Holm)": verdicts["p_holm"].map(number),
        "Seeds": verdicts["seeds"],
        "Failed (baseline)": [f"{row.failed} ({row.baseline_failed})" for row in verdicts.itertuples()],
    }
    return Table("verdicts", "Test accuracy against the baseline, in points, paired by seed.", pd.DataFrame(cells))


def verdict_sentences(verdicts: pd.DataFrame) -> list[str]:
    sentences = []
    for row in verdicts.itertuples():
        bounds = interval(row.ci_low, row.ci_high)
        figures = f"{points(row.difference)} points of test accuracy, 95% interval {bounds}, {row.seeds} seeds"
        if row.verdict == NO_VERDICT:
            text = f"No verdict on {row.activation} against {row.baseline}: it takes {FEWEST_SEEDS} paired seeds."
        elif row.verdict != "inconclusive":
            text = f"{row.activation} is {row.verdict} than {row.baseline}: {figures}."
        else:
            text = f"{row.activation} against {row.baseline} is inconclusive: {figures}."
            if row.ci_low > 0 or row.ci_high < 0:
                text += f" That doesn't survive the correction for making {verdicts['p_holm'].count()} comparisons."
        if row.failed or row.baseline_failed:
            text += f" Failed runs: {row.failed} of {row.activation}, {row.baseline_failed} of {row.baseline}."
        sentences.append(text)
    return sentences


def failure_table(runs: pd.DataFrame) -> Table | None:
    failed = runs[runs["status"] != "ok"]
    if failed.empty:
        return None
    varied = [name for name in _RARELY_VARIED if runs[name].nunique() > 1]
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
        f"{len(failed)} of {len(runs)} runs failed. A diverged run scores as chance; a run with an error isn't scored."
    )
    return Table(
        "failures", caption, cells.map(lambda v: f"{v:g}" if isinstance(v, float) else v).rename(columns=columns)
    )
