"""Trains one run, or compares activations over seeds."""

from collections import Counter
from functools import partial
from typing import Any, Literal, Unpack, overload

from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.errors import InputError, whole_number
from nlrelu_tf.studies.command import repeat_command
from nlrelu_tf.studies.driver import Contender, Driver
from nlrelu_tf.studies.estimate import DryRun
from nlrelu_tf.studies.options import CompareOptions, Seeds, TrainingOptions, spells_out, stated
from nlrelu_tf.studies.parsing import as_list
from nlrelu_tf.studies.plan import Plan
from nlrelu_tf.studies.setup import Setup, seed_counts
from nlrelu_tf.studies.study import Study


# fmt: off
@overload
def compare(network: Any = ..., dataset: Any = ..., activations: Any = ..., seeds: Seeds = ..., *,
            dry_run: Literal[False] = ..., **options: Unpack[CompareOptions]) -> Study: ...
@overload
def compare(network: Any = ..., dataset: Any = ..., activations: Any = ..., seeds: Seeds = ..., *,
            dry_run: Literal[True], **options: Unpack[CompareOptions]) -> DryRun: ...
@overload
def compare(network: Any = ..., dataset: Any = ..., activations: Any = ..., seeds: Seeds = ..., *,
            dry_run: bool, **options: Unpack[CompareOptions]) -> Study | DryRun: ...
# fmt: on
@spells_out(CompareOptions)
def compare(
    network: Any = "mlp",
    dataset: Any = "digits",
    activations: Any = None,
    seeds: Seeds = 5,
    *,
    dry_run: bool = False,
    **options: Unpack[CompareOptions],
) -> Study | DryRun:
    """Trains a network with each activation from the same seeds, and judges each against a baseline.

    Args:
        network: A catalogue name, a `keras.Model`, a `.keras` path, a function of no arguments that returns a model,
            or `"module:function"`. A compiled model is trained as its own `fit` would.
        dataset: Anything that `load_dataset` takes.
        activations: Names such as `"elu"` or `"nlrelu:0.7"`, layers or functions. By default the baseline and NLReLU.
        seeds: How many; a verdict takes three. `"auto"` adds seeds until each verdict stands.
        dry_run: List the runs, estimate time and memory, and train nothing.
        **options

    Returns:
        The study, which is also stored in `out` with its report. With `dry_run`, a `DryRun`.
    """
    given = stated(options, CompareOptions)
    arguments = {"network": network, "dataset": dataset, "activations": activations, "seeds": seeds}
    command = repeat_command("compare", "compare", {**arguments, **given})
    counts = seed_counts(seeds, given.get("max_seeds"))
    setup = Setup("compare", network, dataset, given)
    rivals, baseline = _rivals(setup, activations)

    def variant(activation: Activation, network: Any) -> str:
        return activation.label + (f" at {network.positions}" if len(setup.designs) > 1 else "")

    contenders = [
        Contender(design, each, variant(each, design.network), each) for design in setup.designs for each in rivals
    ]
    pairs = [
        [each.variant, variant(baseline, each.design.network)] for each in contenders if each.activation != baseline
    ]
    plan = Plan("compare", f"Activations in {setup.title}", command, setup.notes(rivals), {"pairs": pairs})
    driver = Driver(setup, plan, contenders, counts)
    return driver.dry_run() if dry_run else driver.carry_out(Study)


def _rivals(setup: Setup, activations: Any) -> tuple[list[Activation], Activation]:
    """All the activations, and the baseline among them."""
    parse = partial(setup.activation, beta=setup.options.get("beta", 1.0))
    rivals = as_list("activations", ["nlrelu"] if activations is None else activations, parse)
    baseline = setup.design.network.original
    if "baseline" in setup.options:
        baseline = parse(setup.options["baseline"])
    elif activations is not None and baseline not in rivals and not setup.is_own_model:
        baseline = rivals[0]
    rivals = rivals if baseline in rivals else [baseline, *rivals]
    for label, count in Counter(rival.label for rival in rivals).items():
        if count > 1:
            raise InputError(f"Two different activations are both called {label}. Give one a label of its own.")
    return rivals, baseline


# fmt: off
@overload
def train(network: Any = ..., dataset: Any = ..., activation: Any = ..., beta: float = ..., seed: int = ..., *,
          dry_run: Literal[False] = ..., **options: Unpack[TrainingOptions]) -> Study: ...
@overload
def train(network: Any = ..., dataset: Any = ..., activation: Any = ..., beta: float = ..., seed: int = ..., *,
          dry_run: Literal[True], **options: Unpack[TrainingOptions]) -> DryRun: ...
@overload
def train(network: Any = ..., dataset: Any = ..., activation: Any = ..., beta: float = ..., seed: int = ..., *,
          dry_run: bool, **options: Unpack[TrainingOptions]) -> Study | DryRun: ...
# fmt: on
@spells_out(TrainingOptions)
def train(
    network: Any = "mlp",
    dataset: Any = "digits",
    activation: Any = "nlrelu",
    beta: float = 1.0,
    seed: int = 0,
    *,
    dry_run: bool = False,
    **options: Unpack[TrainingOptions],
) -> Study | DryRun:
    """Trains one run, and keeps its weights in the study's folder.

    Args:
        network, dataset, dry_run: As in `compare`.
        activation: A name, a layer or a function.
        beta: NLReLU's β, unless `activation` names one.
        seed: For the weights, the batch order and dropout.
        **options
    """
    given = stated(options, TrainingOptions)
    arguments = {"network": network, "dataset": dataset, "activation": activation, "beta": beta, "seed": seed}
    command = repeat_command("train", "train", {**arguments, **given})
    seed = whole_number("seed", seed, low=0)
    setup = Setup("train", network, dataset, given)
    chosen = setup.activation(activation, beta)
    plan = Plan("train", f"{chosen.label} in {setup.title}", command, setup.notes([chosen]))
    driver = Driver(setup, plan, [Contender(setup.design, chosen, chosen.label, chosen)], [1], seed)
    return driver.dry_run() if dry_run else driver.carry_out(Study)
