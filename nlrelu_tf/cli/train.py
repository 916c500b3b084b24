"""`nlrelu train`."""

from typing import Any

import click

import nlrelu_tf as nl
from nlrelu_tf.cli import options as shared
from nlrelu_tf.studies.options import TrainingOptions


@click.command()
@shared.network_option
@shared.dataset_option
@click.option("--activation", default="nlrelu", help="A name such as nlrelu, relu or elu.")
@click.option("--beta", default=1.0, help="NLReLU's beta.")
@click.option("--seed", default=0, help="For the weights, the batch order and dropout.")
@shared.dry_run_option
@shared.json_option
@shared.with_options(TrainingOptions)
def train(json: bool, **options: Any) -> None:
    """Train one run."""
    shared.show(nl.train(**options), json)
