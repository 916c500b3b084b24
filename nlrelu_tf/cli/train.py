"""`nlrelu train`."""

from typing import Annotated, Any

import typer

import nlrelu_tf as nl
from nlrelu_tf.cli.options import Data, DryRun, Json, Network, show, with_options
from nlrelu_tf.studies.options import TrainingOptions


@with_options(TrainingOptions)
def train(
    network: Network = "mlp",
    dataset: Data = "digits",
    activation: Annotated[str, typer.Option(help="A name such as nlrelu, relu or elu.")] = "nlrelu",
    beta: Annotated[float, typer.Option(help="NLReLU's beta.")] = 1.0,
    seed: Annotated[int, typer.Option(help="For the weights, the batch order and dropout.")] = 0,
    dry_run: DryRun = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Train one run."""
    show(nl.train(network, dataset, activation, beta, seed, dry_run=dry_run, **options), json)
