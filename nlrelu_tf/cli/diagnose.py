"""`nlrelu diagnose`."""

import functools
from pathlib import Path
from typing import Annotated, Any

import typer

import nlrelu_tf as nl
from nlrelu_tf.cli.options import Data, with_options
from nlrelu_tf.studies.options import TrainingOptions


@with_options(TrainingOptions, only=("archive_dir", "image_size", "target", "task", "replace", "where"))
def diagnose(
    models: Annotated[list[str], typer.Argument(help="One or more .keras files, or module:function.")],
    dataset: Data = "digits",
    out: Annotated[Path, typer.Option(help="A folder for diagnostics.csv and the figure.")] = Path("runs/diagnose"),
    batch_size: Annotated[int, typer.Option(help="Examples at a time.")] = 128,
    **options: Any,
) -> None:
    """Measure dead units, sparsity, bias shift, variance and gradients on the test split, and plot them."""
    # These import TensorFlow, which the help does without.
    from nlrelu_tf.models.loading import load_model, name_of
    from nlrelu_tf.reports.diagnostic_figure import diagnostic_table, write_diagnostics
    from nlrelu_tf.studies.setup import image_size_for, load_data

    names = [name_of(source) for source in models]
    loaded = dict(zip(names if len(set(names)) == len(names) else models, map(load_model, models), strict=True))
    load = functools.cache(lambda size: load_data(dataset, options, size))
    passed = {name: options[name] for name in ("task", "replace", "where")}
    tables = {
        name: nl.diagnose(model, load(image_size_for(model, dataset)), batch_size=batch_size, **passed)
        for name, model in loaded.items()
    }
    for name, table in tables.items():
        print(diagnostic_table(name, table).to_text(), end="\n\n")
    print(f"Figure: {write_diagnostics(tables, out)}")
