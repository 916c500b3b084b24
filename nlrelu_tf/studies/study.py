"""A stored study, and what it shows."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from nlrelu_tf.analysis.choice import choose
from nlrelu_tf.analysis.comparisons import Comparison, compare_pairs, verdict_frame
from nlrelu_tf.analysis.scores import summarize
from nlrelu_tf.errors import InputError
from nlrelu_tf.files import write_text
from nlrelu_tf.reports import run_views, verdict_views
from nlrelu_tf.reports.charts import Chart
from nlrelu_tf.reports.document import Document
from nlrelu_tf.reports.run_views import OVER_SEEDS
from nlrelu_tf.reports.tables import Table, to_csv
from nlrelu_tf.reports.units import Units
from nlrelu_tf.studies import circumstances
from nlrelu_tf.studies.formats import as_json
from nlrelu_tf.studies.records import Records
from nlrelu_tf.studies.store import Store

if TYPE_CHECKING:
    from nlrelu_tf.reports.drawing import NotebookFigure

_JUDGED_SPLITS = ("val", "test")


class Study:
    """A comparison of activations, as its folder held it when it was opened.

    Attributes:
        runs: A row per scored run that has ended, as in `runs.csv`.
        rate_search: The same for the trials of an automatic search for learning rates.
        pending: How many planned runs have no record yet.
        scale: The judged metric's name, label and direction.
    """

    def __init__(self, folder: Path):
        self.folder = folder
        store = Store(folder)
        self.plan = store.read_plan()
        self.scale = self.plan.scale
        self._records = Records(store, self.plan)
        self._units = Units(self.scale)
        self._looks: list[int] = self.plan.details.get("looks") or []
        self.runs: pd.DataFrame = self._records.scored
        self.rate_search: pd.DataFrame = self._records.trials
        self.pending = self._records.pending

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row per point of each run's learning curve, with the run's key and labels."""
        return self._records.curves()

    def summary(self) -> pd.DataFrame:
        """A row per activation and learning rate: seeds, failures, and the judged metric's mean and deviation."""
        return self._summarize(self.runs, ["variant", "activation", "beta", "learning_rate"])

    def verdicts(self) -> pd.DataFrame:
        """Each activation against the baseline: `better`, `worse`, `equivalent`, `inconclusive` or `no verdict`.

        `difference` is the activation's test score minus the baseline's. docs/statistics.md describes every column.
        """
        return verdict_frame(self._comparisons)

    @property
    def is_settled(self) -> bool:
        """Whether each verdict stands, or else no number of seeds could settle it."""
        return all(comparison.is_settled for comparison in self._comparisons)

    def best_run(self) -> pd.Series | None:
        """The row of the winning activation's best run, both chosen on validation data. None if nothing learned."""
        choice = choose(self._contenders, "variant", self.scale)
        if choice is None:
            return None
        runs = self._contenders[(self._contenders["variant"] == choice.best) & (self._contenders["status"] == "ok")]
        scores = runs[f"val_{self.scale.name}"]
        ranked = runs.assign(rank=-scores if self.scale.higher_is_better else scores).sort_values(["rank", "val_loss"])
        return self.runs.loc[ranked.index[0]]

    def plot(self, name: str | None = None) -> "NotebookFigure":
        """The study's main figure, or the one with this name, such as `differences`, as a Matplotlib figure."""
        charts = {chart.name: chart for chart in self.document().all_charts}
        if not charts or (name is not None and name not in charts):
            raise InputError(f"This study has no figure {name or 'yet'}. It has: {', '.join(charts) or 'none'}.")
        return charts[name or next(iter(charts))].draw()

    def report(self) -> Path:
        """Writes `runs.csv`, `curves.csv`, `report.html`, and the tables and figures. Returns the report's path."""
        write_text(self.folder / "runs.csv", to_csv(self.runs))
        write_text(self.folder / "curves.csv", to_csv(self.curves[["key"]].join(self.curves.loc[:, "step":])))
        if len(self.rate_search):
            write_text(self.folder / "rate_search.csv", to_csv(self.rate_search))
        return self.document().write(self.folder)

    def to_json(self) -> str:
        """The findings and their tables. A number that isn't finite is null."""
        results = {
            name: value.to_dict("records") if isinstance(value, pd.DataFrame) else value
            for name, value in self._results().items()
        }
        return json.dumps(as_json(results), indent=2)

    def write_tensorboard(self) -> Path:
        """Writes each scored run's curves and settings as event files. Returns the folder for `--logdir`."""
        from nlrelu_tf.reports.events import write_events

        return write_events(self.folder / "tensorboard", self.runs, self.curves)

    def __str__(self) -> str:
        return self.document().to_text()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return self.document().to_notebook_html()

    def document(self) -> Document:
        """All that the text, the notebook and the report show."""
        return self._document

    @cached_property
    def _document(self) -> Document:
        body = self._body()
        method = verdict_views.method_notes(self._comparisons, self._units, self.plan.details.get("margin") is not None)
        return replace(
            body,
            opening=self._opening(),
            caveats=[*body.caveats, *method, *circumstances.caveats(self._records)],
            appendix=run_views.rate_search_tables(self.rate_search, self.runs, self.scale),
            notes=self.plan.notes,
            failures=run_views.failure_table(self.runs),
            settings=circumstances.settings(self.plan, self._records),
            command=self.plan.command,
        )

    def _results(self) -> dict[str, Any]:
        document = self.document()
        return {
            "kind": self.plan.kind,
            "title": self.plan.title,
            "command": self.plan.command,
            "folder": str(self.folder),
            "metric": asdict(self.scale),
            "findings": document.findings,
            "caveats": document.caveats,
            "notes": document.notes,
            "pending": self.pending,
            "is_settled": self.is_settled,
            "verdicts": self.verdicts(),
            "summary": self.summary(),
        }

    @cached_property
    def _scored(self) -> pd.DataFrame:
        """`runs`, with the column of examples that intervals need."""
        examples = [self._records.examples[key] for key in self.runs["key"]]
        return self.runs.assign(examples=pd.Series(examples, self.runs.index, object))

    @cached_property
    def _sweeps_rates(self) -> bool:
        rates = {(row["variant"], row["learning_rate"]) for row in self.plan.scored_rows}
        return len(rates) > len({variant for variant, _ in rates})

    @cached_property
    def _chosen_runs(self) -> pd.DataFrame:
        """Each activation's runs at the rate that validation data chose for it."""
        if not self._sweeps_rates:
            return self._scored
        chosen = pd.Series(False, self.runs.index)
        for _, runs in self.runs.groupby("variant"):
            choice = choose(self._for_choosing(runs), "learning_rate", self.scale)
            chosen[runs.index] = runs["learning_rate"] == (choice.best if choice else runs["learning_rate"].min())
        return self._scored[chosen].assign(rate_chosen=True)

    def _for_choosing(self, runs: pd.DataFrame) -> pd.DataFrame:
        """The test split decides whether seeds are added, so those that are added may choose nothing."""
        return runs[runs["seed"] < self._looks[0]] if self._looks else runs

    @property
    def _contenders(self) -> pd.DataFrame:
        """The runs among which there is a winner."""
        return self._chosen_runs

    @cached_property
    def _comparisons(self) -> list[Comparison]:
        return self._compare(self._chosen_runs, self.plan.details.get("pairs", []))

    def _compare(self, runs: pd.DataFrame, pairs: Sequence[Sequence[str]]) -> list[Comparison]:
        return compare_pairs(
            runs, pairs, self.scale, margin=self.plan.details.get("margin"), looks=len(self._looks) or 1
        )

    def _summarize(self, runs: pd.DataFrame, by: list[str], splits: Sequence[str] = _JUDGED_SPLITS) -> pd.DataFrame:
        return summarize(runs, by, [f"{split}_{self.scale.name}" for split in splits])

    def _curves_of(self, runs: pd.DataFrame) -> pd.DataFrame:
        # A diverged run's curve shoots off, and would bend the mean.
        return self.curves[self.curves["key"].isin(runs.loc[runs["status"] != "diverged", "key"])]

    def _opening(self) -> Chart | None:
        return verdict_views.difference_chart(self._comparisons, self._units)

    def _body(self) -> Document:
        """The findings, tables and figures. Each kind of study has its own."""
        charts, tables = [], []
        if self._sweeps_rates:
            labels, caption = (
                {"variant": "Activation", "learning_rate": "Learning rate"},
                f"{OVER_SEEDS}, at every rate.",
            )
            tables.append(
                run_views.summary_table("learning_rates", caption, self.summary(), labels, ["val"], self.scale)
            )
            charts += run_views.rate_charts(self.runs, self.scale)
        charts += run_views.curve_charts(self._curves_of(self._chosen_runs), self.scale)
        findings = self._verdict_sentences() or self._score_sentences()
        return Document(self.plan.title, findings, tables + self._outcome_tables(), charts)

    def _outcome_tables(self) -> list[Table]:
        """The scores, the costs and the verdicts of the chosen runs."""
        runs, labels, caption = self._chosen_runs, {"variant": "Activation"}, f"{OVER_SEEDS}."
        if runs["rate_chosen"].any():
            labels["learning_rate"] = "Learning rate"
            caption = f"{OVER_SEEDS}, at the rate that validation data chose."
        summary = self._summarize(runs, list(labels))
        return [
            run_views.summary_table("summary", caption, summary, labels, _JUDGED_SPLITS, self.scale),
            *run_views.cost_tables(runs),
            *([verdict_views.verdict_table(self._comparisons, self._units)] if self._comparisons else []),
        ]

    def _verdict_sentences(self) -> list[str]:
        return [verdict_views.verdict_sentence(comparison, self._units) for comparison in self._comparisons]

    def _score_sentences(self) -> list[str]:
        """The findings of a study that compares nothing."""
        scored = self._chosen_runs[self._chosen_runs["status"] != "error"]
        return [
            verdict_views.score_sentence(name, runs, self._units)
            for name, runs in scored.groupby("variant", sort=False)
        ]
