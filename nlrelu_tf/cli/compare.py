"""`nlrelu compare`."""

from typing import Annotated, Any

import typer

import nlrelu_tf as nl
from nlrelu_tf.cli.options import Data, DryRun, Json, Network, Seeds, read_seeds, show, with_options
from nlrelu_tf.studies.options import CompareOptions

_ACTIVATIONS = "Such as relu,nlrelu:0.7,elu or label=module:function. By default the baseline and NLReLU."


@with_options(CompareOptions)
def compare(
    network: Network = "mlp",
    dataset: Data = "digits",
    activations: Annotated[str | None, typer.Option(help=_ACTIVATIONS)] = None,
    seeds: Seeds = "5",
    dry_run: DryRun = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Compare activations over paired seeds, and give a verdict on each."""
    show(nl.compare(network, dataset, activations, read_seeds(seeds), dry_run=dry_run, **options), json)
