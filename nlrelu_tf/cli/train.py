"""`nlrelu train`."""

from typing import Annotated, Any

import typer

import nlrelu_tf as nl
from nlrelu_tf.cli.options import DATA, RUNNING, TRAINING, Data, Network, show, with_options


@with_options(DATA, TRAINING, RUNNING)
def train(
    network: Network = "mlp",
    dataset: Data = "digits",
    activation: Annotated[str, typer.Option(help="A name such as nlrelu, relu or elu.")] = "nlrelu",
    beta: Annotated[float, typer.Option(help="NLReLU's β.")] = 1.0,
    seed: Annotated[int, typer.Option(help="For the weights, the batch order and dropout.")] = 0,
    save: Annotated[str | None, typer.Option(help="A .keras file for the trained model.")] = None,
    **options: Any,
) -> None:
    """Train one run."""
    show(nl.train(network, dataset, activation, beta, seed, save=save, **options))
