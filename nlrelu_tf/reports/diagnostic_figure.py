"""Several models' diagnostics side by side."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from nlrelu_tf.errors import InputError
from nlrelu_tf.files import write_text
from nlrelu_tf.reports.charts import Chart, Panel, Series
from nlrelu_tf.reports.drawing import NotebookFigure
from nlrelu_tf.reports.tables import Table, number, to_csv

_MEASURES = {
    "dead_fraction": "Share of dead units",
    "sparsity": "Share of zeros",
    "mean": "Mean (bias shift)",
    "variance": "Variance",
    "gradient": "Gradient (root mean square)",
    "beta": "β",
}


def diagnostic_chart(tables: Mapping[str, pd.DataFrame]) -> Chart:
    panels = []
    for column, label in _MEASURES.items():
        series = [
            Series(name, table["activation"].mode()[0], range(1, len(table) + 1), table[column])
            for name, table in tables.items()
        ]
        if any(line.y.notna().any() for line in series):
            panels.append(Panel("Activation, in order of use", label, series, style="bars", log_y=column == "gradient"))
    return Chart("diagnostics", "Each hidden activation's outputs and gradients.", panels)


def diagnostic_table(name: str, table: pd.DataFrame) -> Table:
    cells = table.drop(columns="variance_spread").map(
        lambda value: number(value) if isinstance(value, float) else value
    )
    return Table(
        name, f"{name}: the spread of variance across layers is {number(table['variance_spread'].iloc[0])}.", cells
    )


def plot_diagnostics(tables: Mapping[str, pd.DataFrame] | pd.DataFrame) -> NotebookFigure:
    """Plots the results of `diagnose`, given by model name, and returns the Matplotlib figure."""
    tables = {"model": tables} if isinstance(tables, pd.DataFrame) else tables
    if not isinstance(tables, Mapping) or not tables:
        raise InputError("Give plot_diagnostics a dictionary from model names to the results of diagnose().")
    return diagnostic_chart(tables).draw()


def write_diagnostics(tables: Mapping[str, pd.DataFrame], folder: Path) -> Path:
    """Writes `diagnostics.csv`, `.png` and `.pdf`, and returns the picture's path."""
    write_text(folder / "diagnostics.csv", to_csv(pd.concat(tables, names=["model"]).reset_index("model")))
    plot_diagnostics(tables).write(folder, "diagnostics")
    return folder / "diagnostics.png"
