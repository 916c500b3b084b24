"""`nlrelu tune`."""

from typing import Any

import nlrelu_tf as nl
from nlrelu_tf.cli.options import Data, DryRun, Json, Network, Seeds, read_seeds, show, with_options
from nlrelu_tf.studies.options import TuneOptions


@with_options(TuneOptions)
def tune(
    network: Network = "mlp",
    dataset: Data = "digits",
    seeds: Seeds = "3",
    dry_run: DryRun = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Choose NLReLU's beta on validation data with keras-tuner, then test the winner against the baseline."""
    show(nl.tune_beta(network, dataset, read_seeds(seeds), dry_run=dry_run, **options), json)
