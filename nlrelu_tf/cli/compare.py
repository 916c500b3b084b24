"""`nlrelu compare`."""

from typing import Annotated, Any

import typer

import nlrelu_tf as nl
from nlrelu_tf.cli.options import DATA, RUNNING, TRAINING, Data, Network, Seeds, show, with_options


@with_options(DATA, TRAINING, RUNNING)
def compare(
    network: Network = "mlp",
    dataset: Data = "digits",
    activations: Annotated[str, typer.Option(help="Names with commas between; nlrelu:0.7 names a β.")] = "relu,nlrelu",
    seeds: Seeds = 5,
    beta: Annotated[float | None, typer.Option(help="The β of NLReLUs that don't name one; 1 by default.")] = None,
    baseline: Annotated[str | None, typer.Option(help="By default relu, or else the first activation.")] = None,
    learning_rates: Annotated[str | None, typer.Option(help="Rates to choose from on validation data.")] = None,
    **options: Any,
) -> None:
    """Compare activations over paired seeds, and give a verdict on each."""
    show(
        nl.compare(
            network, dataset, activations, seeds, beta=beta, baseline=baseline, learning_rates=learning_rates, **options
        )
    )
