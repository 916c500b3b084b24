"""`nlrelu tune`."""

from typing import Annotated, Any

import typer

import nlrelu_tf as nl
from nlrelu_tf.cli.options import DATA, RUNNING, TRAINING, Data, Network, Seeds, show, with_options
from nlrelu_tf.studies.options import PAPER_BETAS


@with_options(DATA, TRAINING, RUNNING)
def tune(
    network: Network = "mlp",
    dataset: Data = "digits",
    betas: Annotated[str, typer.Option(help="first:last:step, or values with commas between.")] = PAPER_BETAS,
    seeds: Seeds = 3,
    folds: Annotated[int | None, typer.Option(help="Cross-validate with this many folds; the paper used 10.")] = None,
    search: Annotated[str, typer.Option(help="grid or bayesian.")] = "grid",
    trials: Annotated[int | None, typer.Option(help="How many values a Bayesian search tries; 8 by default.")] = None,
    **options: Any,
) -> None:
    """Choose β on validation data with keras-tuner, then test the winner against ReLU."""
    show(nl.tune_beta(network, dataset, seeds, betas=betas, folds=folds, search=search, trials=trials, **options))
