"""`nlrelu diagnose`."""

import functools
from pathlib import Path
from typing import Annotated, Any

import typer

import nlrelu_tf as nl
from nlrelu_tf.cli.options import DATA, Data, with_options
from nlrelu_tf.data.sources import size_for_model
from nlrelu_tf.models.inspection import example_shape, is_graph
from nlrelu_tf.models.loading import load_model, name_of
from nlrelu_tf.reports.diagnostic_figure import diagnostic_table, write_diagnostics


@with_options(DATA)
def diagnose(
    models: Annotated[list[str], typer.Argument(help="One or more .keras files, or module:function.")],
    dataset: Data = "digits",
    out: Annotated[Path, typer.Option(help="A folder for diagnostics.csv and the figure.")] = Path("runs/diagnose"),
    batch_size: Annotated[int, typer.Option(help="Examples at a time.")] = 128,
    **options: Any,
) -> None:
    """Measure dead units, sparsity, bias shift, variance and gradients on the test split, and plot them."""
    names = [name_of(source) for source in models]
    loaded = dict(zip(names if len(set(names)) == len(names) else models, map(load_model, models), strict=True))
    load = functools.cache(lambda size: nl.load_dataset(dataset, options["archive_dir"], image_size=size))
    tables = {}
    for name, model in loaded.items():
        wanted = size_for_model(dataset, example_shape(model) if is_graph(model) else ())
        data = load(wanted if options["image_size"] is None else options["image_size"])
        tables[name] = nl.diagnose(model, data, batch_size=batch_size)
    for name, table in tables.items():
        print(diagnostic_table(name, table).to_text(), end="\n\n")
    print(f"Figure: {write_diagnostics(tables, out)}")
