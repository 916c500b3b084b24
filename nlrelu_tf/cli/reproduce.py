"""`nlrelu reproduce`."""

from typing import Any

import click

import nlrelu_tf as nl
from nlrelu_tf.cli import options as shared
from nlrelu_tf.studies.options import ReproduceOptions


@click.command()
@click.argument("paper", required=False, default=None)
@click.argument("items", nargs=-1, default=None)
@shared.dry_run_option
@shared.json_option
@shared.with_options(ReproduceOptions)
def reproduce(paper: str | None, items: tuple[str, ...], json: bool, **options: Any) -> None:
    """Run a paper's tables and figures beside the published ones.

    PAPER is liu2019 or pedamonti2018; without one, this lists the items. ITEMS, such as table1 figure2, are all by
    default.
    """
    from nlrelu_tf.reports.tables import Table

    if paper:
        shared.show(nl.reproduce(paper, items, **options), json)
    else:
        listed = nl.reproduce()
        table = Table("items", "nlrelu reproduce PAPER [ITEM ...]", listed)
        print(listed.to_json(orient="records") if json else table.to_text())
