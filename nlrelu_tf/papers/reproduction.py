"""A stored `reproduce` study: the paper's tables and figures, published beside measured."""

from collections import Counter
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from nlrelu_tf.analysis.comparisons import Comparison
from nlrelu_tf.analysis.scores import summarize
from nlrelu_tf.files import write_text
from nlrelu_tf.papers.claims import NOT_RUN
from nlrelu_tf.papers.liu2019 import LIU2019
from nlrelu_tf.papers.pedamonti2018 import PEDAMONTI2018
from nlrelu_tf.papers.protocol import Grid, Item, Paper, runs_of
from nlrelu_tf.papers.published import ACCURACY, AGREEMENT_RULE, SETTING, measure_cells, published
from nlrelu_tf.reports.charts import Chart
from nlrelu_tf.reports.document import Document
from nlrelu_tf.reports.tables import MISSING, Table, number, to_csv
from nlrelu_tf.reports.units import Units
from nlrelu_tf.reports.verdict_views import verdict_table
from nlrelu_tf.studies.study import Study

PAPERS = {paper.name: paper for paper in (LIU2019, PEDAMONTI2018)}
_MEASURED_COLUMNS = ("measured_mean", "measured_std", "seeds", "fraction", "agreement")
_VERDICT_SETTING = ("paper_dataset", "network", "learning_rate", "positions", "loss", "folds")
_CELL_KEY = "Each cell has the measured mean ± deviation"
_PUBLISHED_KEY = ", then the published figure in brackets; † marks a disagreement"


class Reproduction(Study):
    """Adds `published_vs_measured()` and `claims()`."""

    @property
    def _paper(self) -> Paper:
        return PAPERS[self.plan.details["paper"]]

    @property
    def _items(self) -> dict[str, Item]:
        return {name: self._paper.items[name] for name in self.plan.details["items"]}

    @property
    def _label(self) -> str:
        """How this study falls short of the paper's protocol, if it does."""
        cuts = self.plan.details["reductions"]
        return f"Less than the paper's protocol: {'; '.join(cuts)}." if cuts and self.plan.rows else ""

    @cached_property
    def _cells(self) -> dict[str, list[dict[str, Any]]]:
        return {
            name: [
                cell
                for metric in item.grid.metrics
                for cell in measure_cells(self._paper.name, name, self.runs, metric)
            ]
            for name, item in self._items.items()
            if item.grid
        }

    def published_vs_measured(self) -> pd.DataFrame:
        """The published cells that were run, with what was measured. Accuracies are percentages on both sides."""
        cells = [cell for table in self._cells.values() for cell in table if cell["published"] and cell["seeds"]]
        measured = pd.DataFrame(cells, index=[cell["published"]["index"] for cell in cells], columns=_MEASURED_COLUMNS)
        return published().join(measured, how="inner").reset_index(drop=True)

    def claims(self) -> pd.DataFrame:
        """Each of the paper's main claims: `supported`, `contradicted`, `inconclusive` or `not run`."""
        rows = []
        for claim in self._paper.claims:
            runs = runs_of(self._scored[self._scored["status"] != "error"], *claim.items)
            finding = NOT_RUN if runs.empty else claim.judge(runs)
            rows.append(
                (
                    claim.text,
                    finding.status,
                    finding.evidence,
                    "" if finding == NOT_RUN else "reduced" if self._label else "full",
                )
            )
        return pd.DataFrame(rows, columns=["claim", "status", "evidence", "protocol"])

    def summary(self) -> pd.DataFrame:
        """A row per setting: seeds, failures, each metric's mean and deviation, and the protocol's label."""
        by = [*SETTING, "loss", "steps", "protocol"]
        metrics = ["train_loss", "train_accuracy", "val_loss", "val_accuracy", "test_accuracy"]
        return summarize(self.runs.reindex(columns=list(dict.fromkeys([*self.runs, *by]))), by, metrics)

    @cached_property
    def _comparisons(self) -> list[Comparison]:
        """NLReLU's test accuracy against ReLU's, in each setting that ran both."""
        items = [name for name, item in self._items.items() if any(cell.activation == "relu" for cell in item.cells)]
        runs = runs_of(self._scored[self._scored["activation"].isin(["nlrelu", "relu"])], *items)
        varied = [name for name in _VERDICT_SETTING if name in runs and runs[name].nunique() > 1]
        described = (
            ", ".join(f"{name.replace('_', ' ')} {row[name]}" for name in varied if pd.notna(row[name]))
            for row in runs.to_dict("records")
        )
        settings = [f" ({text})" if text else "" for text in described]
        variants = [activation + setting for activation, setting in zip(runs["activation"], settings, strict=True)]
        pairs = [(f"nlrelu{setting}", f"relu{setting}") for setting in dict.fromkeys(settings)]
        return self._compare(runs.assign(variant=variants), [pair for pair in pairs if set(pair) <= set(variants)])

    def report(self) -> Path:
        write_text(self.folder / "published_vs_measured.csv", to_csv(self.published_vs_measured()))
        return super().report()

    def _results(self) -> dict[str, Any]:
        return {**super()._results(), "claims": self.claims(), "published_vs_measured": self.published_vs_measured()}

    def _opening(self) -> Chart | None:
        chart = super()._opening()
        return chart and replace(chart, caption=self._labelled(chart.caption), note=self._label)

    def _labelled(self, caption: str) -> str:
        return f"{caption} {self._label}".strip()

    def _body(self) -> Document:
        tables, charts, findings = [], [], []
        if self.plan.rows:
            claims = self.claims()
            caption = self._labelled("The paper's main claims.")
            tables.append(Table("claims", caption, claims.rename(columns=str.capitalize)))
            counts = ", ".join(f"{count} {status}" for status, count in Counter(claims["status"]).items())
            findings.append(f"Of the paper's {len(claims)} main claims: {counts}.")
        for name, item in self._items.items():
            caption = f"{name.replace('table', 'Table ').replace('figure', 'Figure ')}. {item.title}."
            runs = runs_of(self._scored[self._scored["status"] != "error"], name)
            if item.grid and self._cells[name]:
                beside = _PUBLISHED_KEY if any(cell["published"] for cell in self._cells[name]) else ""
                caption = self._labelled(f"{caption} {_CELL_KEY}{beside}.")
                tables.append(Table(name, caption, _lay_out(item.grid, self._cells[name])))
            elif item.panels and not item.cells:
                charts.append(Chart(name, caption, item.panels(runs, self._curves_of(runs))))
            elif item.panels and len(runs):
                caption = self._labelled(f"{caption} Mean ± standard deviation over seeds.")
                charts.append(Chart(name, caption, item.panels(runs, self._curves_of(runs)), self._label))
        if self._comparisons:
            table = verdict_table(self._comparisons, self._units)
            tables.append(replace(table, caption=self._labelled(table.caption)))
        caveats = [self._label] if self._label else []
        agreement = Counter(self.published_vs_measured()["agreement"])
        if judged := agreement["agrees"] + agreement["differs"]:
            findings.insert(0, f"{agreement['agrees']} of {judged} published figures agree with what was measured.")
            caveats.append(AGREEMENT_RULE)
        elif agreement:
            caveats.append("Agreement is judged only at the paper's length, on the paper's data.")
        return Document(self.plan.title, findings or ["These figures need no training."], tables, charts, caveats)


def _lay_out(grid: Grid, cells: list[dict[str, Any]]) -> pd.DataFrame:
    def heading(cell: dict[str, Any], names: tuple[str, ...]) -> str:
        return ", ".join(f"{cell[name]:g}" if isinstance(cell[name], float) else str(cell[name]) for name in names)

    rows: dict[str, dict[str, str]] = {}
    for cell in cells:
        column = heading(cell, grid.columns) + (
            f" ({cell['metric'].partition('_')[2]})" if len(grid.metrics) > 1 else ""
        )
        rows.setdefault(heading(cell, grid.rows), {})[column] = _cell_text(cell)
    table = pd.DataFrame.from_dict(rows, orient="index").fillna(MISSING)
    return table.reset_index(names=", ".join(grid.rows).replace("_", " ").capitalize())


def _cell_text(cell: dict[str, Any]) -> str:
    def figure(mean: float, deviation: float) -> str:
        if cell["metric"].endswith("accuracy"):
            return Units(ACCURACY).score(mean / 100, deviation / 100)
        return number(mean) + (f" ± {deviation:.2g}" if pd.notna(deviation) else "")

    text = figure(cell["measured_mean"], cell["measured_std"])
    if cell["failed"]:
        text += f", {cell['failed']} of {cell['seeds']} failed"
    if printed := cell["published"]:
        spread = f" ± {printed['std']:g}" if pd.notna(printed["std"]) else ""
        text += " (no convergence)" if printed["status"] == "not_converged" else f" ({printed['mean']:g}{spread})"
    return text + (" †" if cell["agreement"] == "differs" else "")
