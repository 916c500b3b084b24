"""`nlrelu reproduce`."""

from typing import Annotated, Any

import typer

import nlrelu_tf as nl
from nlrelu_tf.cli.options import DATA, RUNNING, show, with_options
from nlrelu_tf.reports.tables import Table


@with_options(DATA, RUNNING)
def reproduce(
    paper: Annotated[str | None, typer.Argument(help="liu2019 or pedamonti2018. Without one, lists the items.")] = None,
    items: Annotated[list[str] | None, typer.Argument(help="Such as table1 figure2; by default all.")] = None,
    seeds: Annotated[int | None, typer.Option(help="By default the paper's.")] = None,
    fraction: Annotated[float | None, typer.Option(help="The share of each run's steps to train.")] = None,
    networks: Annotated[str | None, typer.Option(help="Only these of the paper's networks.")] = None,
    activations: Annotated[str | None, typer.Option(help="Only these of the paper's activations.")] = None,
    learning_rates: Annotated[str | None, typer.Option(help="Only these of the paper's rates.")] = None,
    dataset: Annotated[str | None, typer.Option(help="Other data in place of the paper's.")] = None,
    **options: Any,
) -> None:
    """Run a paper's tables and figures, and set the published figures beside the measured ones."""
    options |= {"networks": networks, "activations": activations, "learning_rates": learning_rates, "dataset": dataset}
    outcome = nl.reproduce(paper, items, seeds=seeds, fraction=fraction, **options)
    show(outcome if paper else Table("items", "nlrelu reproduce PAPER [ITEM ...]", outcome).to_text())
