"""`nlrelu diagnose`."""

import functools
from pathlib import Path
from typing import Any

import click

import nlrelu_tf as nl
from nlrelu_tf.cli import options as shared
from nlrelu_tf.studies.options import TrainingOptions


@click.command()
@click.argument("models", nargs=-1, required=True)
@shared.dataset_option
@click.option("--out", default="runs/diagnose", type=Path, help="A folder for diagnostics.csv and the figure.")
@click.option("--batch-size", default=128, help="Examples at a time.")
@shared.with_options(TrainingOptions, only=("archive_dir", "image_size", "target", "task", "replace", "where"))
def diagnose(models: tuple[str, ...], dataset: str, out: Path, batch_size: int, **options: Any) -> None:
    """Plot dead units, bias shift, variance and gradients.

    MODELS are .keras files, or module:function. They are measured on the test split.
    """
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
