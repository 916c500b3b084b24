"""A stored study, and what it shows."""

from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

from nlrelu_tf.analysis import statistics
from nlrelu_tf.errors import InputError
from nlrelu_tf.execution.progress import duration
from nlrelu_tf.files import write_text
from nlrelu_tf.reports import run_views
from nlrelu_tf.reports.charts import Chart, NotebookFigure, Panel, series_over_seeds
from nlrelu_tf.reports.document import Document
from nlrelu_tf.reports.tables import percent, to_csv
from nlrelu_tf.studies.store import Store
from nlrelu_tf.training.spec import CURVE_COLUMNS, METRICS

_LEADING_COLUMNS = (
    "network",
    "dataset",
    "activation",
    "beta",
    "learning_rate",
    "seed",
    "steps",
    "status",
    *METRICS,
    "seconds",
)
_FLOAT_COLUMNS = ("beta", "learning_rate", *METRICS, "seconds", "steps_trained")
_SETTINGS = (
    *("network", "dataset", "stem", "positions", "hidden_layers", "initializer", "optimizer", "learning_rate"),
    *("batch_size", "steps", "precision", "machine", "threads", "replicas", "versions"),
)
_CLASSES_SHOWN = 30
ACCURACIES = ("val_accuracy", "test_accuracy")


class Study:
    """A comparison of activations, as its folder held it when it was opened.

    Attributes:
        runs: A row per run that has ended, as in `runs.csv`.
        pending: How many planned runs have no record yet.
    """

    def __init__(self, folder: Path):
        self.folder = folder
        store = Store(folder)
        self.plan = store.read_plan()
        rows, self._curves = [], []
        for row in self.plan.rows:
            if result := store.read_result(row["key"]):
                rows.append({**row, "status": result.status, **result.values})
                # Kept as lists, thousands of curves would have the garbage collector scan them again and again.
                self._curves.append(np.array([result.curve.get(name, []) for name in CURVE_COLUMNS], float).T)
        self._damaged = sorted(store.damaged.values())
        self.pending = len(self.plan.rows) - len(rows)
        runs = pd.DataFrame(rows)
        planned = self.plan.rows[0] if self.plan.rows else ()
        columns = dict.fromkeys([*_LEADING_COLUMNS, *planned, "variant", "key", *runs, "steps_trained", "error"])
        self.runs = runs.reindex(columns=list(columns)).astype(dict.fromkeys(_FLOAT_COLUMNS, float))

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row per point of each run's learning curve, with the run's key and labels."""
        points = np.concatenate([np.empty((0, len(CURVE_COLUMNS))), *self._curves])
        owners = np.repeat(self.runs.index, [len(curve) for curve in self._curves])
        labels = self.runs.loc[owners, ["key", "network", "activation", "variant", "learning_rate", "seed"]]
        return labels.reset_index(drop=True).join(pd.DataFrame(points, columns=CURVE_COLUMNS))

    def summary(self) -> pd.DataFrame:
        """A row per activation and learning rate: seeds, failures, and the mean and deviation of each accuracy."""
        return statistics.summarize(self.runs, ["variant", "activation", "beta", "learning_rate"], ACCURACIES)

    def verdicts(self) -> pd.DataFrame:
        """Each activation's test accuracy against the baseline's: `better`, `worse` or `inconclusive`."""
        return statistics.verdicts(self._chosen_runs, self.plan.details.get("pairs", []))

    def plot(self, name: str | None = None) -> NotebookFigure:
        """The study's main figure, or the one with this name, as a Matplotlib figure."""
        charts = {chart.name: chart for chart in self.document().charts}
        if not charts or (name is not None and name not in charts):
            raise InputError(f"This study has no figure {name or 'yet'}. It has: {', '.join(charts) or 'none'}.")
        return charts[name or next(iter(charts))].draw()

    def report(self) -> Path:
        """Writes `runs.csv`, `curves.csv`, `report.html`, and the tables and figures. Returns the report's path."""
        write_text(self.folder / "runs.csv", to_csv(self.runs))
        write_text(self.folder / "curves.csv", to_csv(self.curves[["key", *CURVE_COLUMNS]]))
        return self.document().write(self.folder)

    def __str__(self) -> str:
        return self.document().to_text()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return self.document().to_notebook_html()

    def document(self) -> Document:
        body = self._body()
        errors = self.runs[self.runs["status"] == "error"]
        caveats = [f"{path} is damaged, and isn't counted." for path in self._damaged]
        if self.pending:
            caveats.append(f"Unfinished: {self.pending} of {len(self.plan.rows)} runs have not been trained yet.")
        if len(errors):
            caveats.append(
                f"{len(errors)} run(s) ended in an error and aren't scored. The first: {errors['error'].iloc[0]}"
            )
        return replace(
            body,
            caveats=[*body.caveats, *caveats],
            notes=self.plan.notes,
            failures=run_views.failure_table(self.runs),
            settings=self._settings(),
            command=self.plan.command,
        )

    def _curves_of(self, runs: pd.DataFrame) -> pd.DataFrame:
        # A diverged run's curve stops short, and would bend the mean where it does.
        return self.curves[self.curves["key"].isin(runs.loc[runs["status"] != "diverged", "key"])]

    @property
    def _sweeps_rates(self) -> bool:
        return len({row["learning_rate"] for row in self.plan.rows}) > 1

    @cached_property
    def _chosen_runs(self) -> pd.DataFrame:
        """Each activation's runs at the rate that validation data chose for it."""
        if not self._sweeps_rates:
            return self.runs
        chosen = pd.Series(False, self.runs.index)
        for _, runs in self.runs.groupby("variant"):
            choice = statistics.choose(runs, "learning_rate")
            chosen[runs.index] = runs["learning_rate"] == (choice.best if choice else runs["learning_rate"].min())
        return self.runs[chosen]

    def _body(self) -> Document:
        """The findings, tables and figures. Each kind of study has its own."""
        verdicts, labels = self.verdicts(), {"variant": "Activation"}
        charts, tables, caption = [], [], "Mean ± standard deviation over seeds"
        if self._sweeps_rates:
            labels["learning_rate"] = "Learning rate"
            tables.append(
                run_views.summary_table(
                    "learning_rates", f"{caption}, at every rate.", self.summary(), labels, ACCURACIES[:1]
                )
            )
            caption += ", at the rate that validation data chose"
            charts += self._rate_charts()
        chosen = statistics.summarize(self._chosen_runs, list(labels), ACCURACIES)
        tables.append(run_views.summary_table("summary", f"{caption}.", chosen, labels, ACCURACIES))
        findings = run_views.verdict_sentences(verdicts)
        if len(verdicts):
            tables.append(run_views.verdict_table(verdicts))
        else:
            scored = chosen[chosen["seeds"] > 0].itertuples()
            findings = [
                f"{row.variant} reaches {percent(row.test_accuracy_mean, row.test_accuracy_std)}% on the test split."
                for row in scored
            ]
        return Document(self.plan.title, findings, tables, charts + self._curve_charts(self._chosen_runs))

    def _curve_charts(self, runs: pd.DataFrame) -> list[Chart]:
        curves = self._curves_of(runs)
        if curves.empty:
            return []
        caption = "Learning curves: mean ± standard deviation over the seeds that didn't diverge."
        return [
            Chart(
                "learning_curves",
                caption,
                run_views.curve_panels(curves, "variant", ("train_loss", "val_loss", "val_accuracy")),
            )
        ]

    def _rate_charts(self) -> list[Chart]:
        runs = self.runs[self.runs["status"] != "error"]
        if runs.empty:
            return []
        accuracy = run_views.metric_panel(
            runs, "variant", "learning_rate", "Learning rate", "val_accuracy", style="bars", log_x=True
        )
        shares = series_over_seeds(
            runs.assign(failed=runs["status"].isin(statistics.FAILED)), "variant", "learning_rate", "failed", 100
        )
        failures = Panel(
            "Learning rate",
            "Failed runs (%)",
            [replace(line, spread=None) for line in shares],
            style="bars",
            log_x=True,
        )
        return [
            Chart(
                "learning_rates",
                "Accuracy (mean ± standard deviation over seeds) and failures at each rate.",
                [accuracy, failures],
            )
        ]

    def _settings(self) -> dict[str, str]:
        settings = {}
        for column in (name for name in _SETTINGS if name in self.runs):
            if values := [
                f"{value:g}" if isinstance(value, float) else str(value)
                for value in self.runs[column].dropna().unique()
            ]:
                settings[column.replace("_", " ")] = "; ".join(values)
        if classes := self.plan.details.get("classes"):
            settings["classes"] = ", ".join(classes[:_CLASSES_SHOWN]) + (", …" if classes[_CLASSES_SHOWN:] else "")
        total = self.runs.drop_duplicates("key")["seconds"].sum()
        return {**settings, "time in all runs": duration(total), "report by": f"nlrelu-tf {version('nlrelu-tf')}"}
