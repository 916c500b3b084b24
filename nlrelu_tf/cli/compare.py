"""`nlrelu compare`."""

from typing import Any

import click

import nlrelu_tf as nl
from nlrelu_tf.cli import options as shared
from nlrelu_tf.studies.options import CompareOptions


@click.command()
@shared.network_option
@shared.dataset_option
@click.option(
    "--activations",
    default=None,
    help="Such as relu,nlrelu:0.7,elu or label=module:function. By default the baseline and NLReLU.",
)
@shared.seeds_option(5)
@shared.dry_run_option
@shared.json_option
@shared.with_options(CompareOptions)
def compare(json: bool, **options: Any) -> None:
    """Compare activations, and give a verdict on each."""
    shared.show(nl.compare(**options), json)
