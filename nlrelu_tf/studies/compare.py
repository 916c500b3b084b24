"""Trains one run, or compares activations over seeds."""

import os
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import tensorflow as tf

from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.errors import InputError, whole_number
from nlrelu_tf.execution.planned import PlannedRun
from nlrelu_tf.models.inspection import refresh_state
from nlrelu_tf.models.seeding import SeededModel
from nlrelu_tf.studies.estimate import DryRun, plan_only
from nlrelu_tf.studies.options import Setup, TrainingOptions, as_list, as_numbers, as_seeds
from nlrelu_tf.studies.plan import Plan, repeat_command
from nlrelu_tf.studies.session import open_session, require_few_enough
from nlrelu_tf.studies.store import Store
from nlrelu_tf.studies.study import Study
from nlrelu_tf.training.checkpoints import load_arrays


def compare(
    network: Any = "mlp",
    dataset: Any = "digits",
    activations: Any = ("relu", "nlrelu"),
    seeds: int = 5,
    *,
    beta: float | None = None,
    baseline: Any = None,
    learning_rates: Any = None,
    **options: Unpack[TrainingOptions],
) -> Study | DryRun:
    """Trains a network with each activation from the same seeds, and judges each against a baseline.

    Args:
        network: A catalogue name, a `keras.Model` written with ReLU, a `.keras` path, a function of no arguments
            that returns such a model, or `"module:function"`.
        dataset: Anything that `load_dataset` takes.
        activations: Names such as `"elu"` or `"nlrelu:0.7"`, or layers.
        seeds: How many. A verdict takes three.
        beta: The β of NLReLUs that don't name one; 1 by default.
        baseline: One of `activations`. By default ReLU, or else the first.
        learning_rates: Several rates, of which validation data chooses one for each activation.
        **options: `out`, `epochs`, `steps`, `batch_size`, `learning_rate`, `workers` and the rest of
            `TrainingOptions`. `positions` may list several.

    Returns:
        The study, which is also stored in `out` with its report. With `dry_run=True`, a `DryRun`.
    """
    given = {"network": network, "dataset": dataset, "activations": activations, "seeds": seeds, "beta": beta}
    command = repeat_command(
        "compare", "compare", {**given, "baseline": baseline, "learning_rates": learning_rates, **options}
    )
    parse = partial(Activation.parse, beta=1.0 if beta is None else beta)
    rivals, numbers = as_list("activations", activations, parse), as_seeds(seeds)
    reference = (
        parse(baseline) if baseline is not None else Activation("relu") if Activation("relu") in rivals else rivals[0]
    )
    if reference not in rivals:
        raise InputError(f"The baseline {reference.label} isn't among the activations.")
    for label, count in Counter(rival.label for rival in rivals).items():
        if count > 1:
            raise InputError(f"Two different activations are both called {label}.")
    if learning_rates is not None and options.get("learning_rate") is not None:
        raise InputError("learning_rate and learning_rates conflict: give one of them.")
    rates = None if learning_rates is None else as_numbers("learning_rates", learning_rates)

    setup = Setup(network, dataset, options, several_positions=True)
    rates = rates or [setup.learning_rate]
    require_few_enough(len(setup.networks) * len(rivals) * len(rates) * len(numbers))
    runs = [
        setup.planned(rival, seed, rate, each)
        for each in setup.networks
        for rival in rivals
        for rate in rates
        for seed in numbers
    ]
    variant = {(run.spec.network, run.spec.activation): run.labels["variant"] for run in runs}
    pairs = [[name, variant[each, reference]] for (each, rival), name in variant.items() if rival != reference]
    plan = Plan("compare", f"Activations in {setup.title}", command, setup.notes(), {**setup.details(), "pairs": pairs})
    return _carry_out(plan, runs, setup)


def train(
    network: Any = "mlp",
    dataset: Any = "digits",
    activation: Any = "nlrelu",
    beta: float = 1.0,
    seed: int = 0,
    *,
    save: str | os.PathLike[str] | None = None,
    **options: Unpack[TrainingOptions],
) -> Study | DryRun:
    """Trains one run, and keeps its weights in the study's folder.

    `save` names a `.keras` file for the trained model, which takes the same raw input as the study did. The other
    arguments are those of `compare`.
    """
    given = {"network": network, "dataset": dataset, "activation": activation, "beta": beta, "seed": seed, "save": save}
    command = repeat_command("train", "train", {**given, **options})
    chosen, seed = Activation.parse(activation, beta), whole_number("seed", seed, low=0)
    target = None if save is None else Path(save).expanduser()
    if target and (target.suffix != ".keras" or target.is_dir()):
        raise InputError(f"save must name a .keras file. Received: save={save}")
    if target and isinstance(network, str | os.PathLike) and target.resolve() == Path(network).expanduser().resolve():
        raise InputError(f"save would overwrite {network}, the model that this run starts from.")
    setup = Setup(network, dataset, options)
    run = setup.planned(chosen, seed)
    study = _carry_out(
        Plan("train", f"{chosen.label} in {setup.title}", command, setup.notes(), setup.details()), [run], setup
    )
    if target and isinstance(study, Study):
        _save_model(run, study, target)
    return study


def _carry_out(plan: Plan, runs: list[PlannedRun], setup: Setup) -> Study | DryRun:
    folder = setup.default_folder(plan.kind)
    if setup.dry_run:
        return plan_only(folder, runs, setup.hardware, plan.notes)
    with open_session(folder, plan, runs, setup.hardware, setup.verbose) as session:
        session.run(runs, keep_weights=plan.kind == "train")
        study = Study(folder)
        study.report()
    return study


def _save_model(run: PlannedRun, study: Study, target: Path) -> None:
    ended = study.runs.iloc[0]
    saved = load_arrays(Store(study.folder).weights_path(run.spec.key))
    if ended["status"] in ("error", "diverged") or saved is None:
        cause = ended["error"] if ended["status"] == "error" else f"its status is {ended['status']}"
        raise InputError(f"{target} wasn't written, since the run failed: {cause}")
    spec, dataset, feed = run.spec, run.material.dataset, run.material.feed(run.spec.network)
    with tf.device("CPU:0"):
        build = partial(spec.network.assemble, spec.activation, feed.input_shape, dataset.num_classes)
        model = SeededModel(build, spec.seed, spec.network.is_studied).model
        model.set_weights(saved[0])
        refresh_state(model)
        model = feed.attach(model, dataset.input_shape)
    # Keras insists on the suffix, so the unfinished file can't take the usual one.
    unfinished = target.with_name(f".{os.getpid()}.{target.name}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        model.save(unfinished)
        unfinished.replace(target)
    except OSError as error:
        raise InputError(
            f"Can't write {target}: {error.strerror}. The trained weights are kept in {study.folder}."
        ) from error
    finally:
        if unfinished.exists():
            unfinished.unlink()
