"""`nlrelu reproduce`."""

from typing import Annotated, Any

import typer

import nlrelu_tf as nl
from nlrelu_tf.cli.options import DryRun, Json, show, with_options
from nlrelu_tf.studies.options import ReproduceOptions


@with_options(ReproduceOptions)
def reproduce(
    paper: Annotated[str | None, typer.Argument(help="liu2019 or pedamonti2018. Without one, lists the items.")] = None,
    items: Annotated[list[str] | None, typer.Argument(help="Such as table1 figure2; by default all.")] = None,
    dry_run: DryRun = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Run a paper's tables and figures, and set the published figures beside the measured ones."""
    from nlrelu_tf.reports.tables import Table

    if paper:
        show(nl.reproduce(paper, items, dry_run=dry_run, **options), json)
    else:
        listed = nl.reproduce()
        table = Table("items", "nlrelu reproduce PAPER [ITEM ...]", listed)
        print(listed.to_json(orient="records") if json else table.to_text())
