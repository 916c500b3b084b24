"""`nlrelu tune`."""

from typing import Any

import click

import nlrelu_tf as nl
from nlrelu_tf.cli import options as shared
from nlrelu_tf.studies.options import TuneOptions


@click.command()
@shared.network_option
@shared.dataset_option
@shared.seeds_option(3)
@shared.dry_run_option
@shared.json_option
@shared.with_options(TuneOptions)
def tune(json: bool, **options: Any) -> None:
    """Choose NLReLU's beta, and judge it against the baseline."""
    shared.show(nl.tune_beta(**options), json)
