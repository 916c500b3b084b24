"""The search for β. keras-tuner chooses the trials, and the workers and the store run and keep them."""

import itertools
import tempfile
from collections.abc import Callable
from typing import Any, Literal, Unpack, overload

from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.data.dataset import HOLDOUT
from nlrelu_tf.errors import InputError, one_of, whole_number
from nlrelu_tf.studies.beta_study import BetaStudy
from nlrelu_tf.studies.command import repeat_command
from nlrelu_tf.studies.driver import Contender, Driver
from nlrelu_tf.studies.estimate import DryRun
from nlrelu_tf.studies.options import PAPER_BETAS, Seeds, TuneOptions, spells_out, stated
from nlrelu_tf.studies.parsing import MOST_BETAS, parse_betas
from nlrelu_tf.studies.plan import Plan
from nlrelu_tf.studies.setup import Setup, seed_counts
from nlrelu_tf.tasks.scale import Scale

_MOST_FOLDS = 100
_DEFAULT_TRIALS, _RANDOM_TRIALS = 8, 3
_Score = Callable[[list[float]], list[float]]


# fmt: off
@overload
def tune_beta(network: Any = ..., dataset: Any = ..., seeds: Seeds = ..., *,
              dry_run: Literal[False] = ..., **options: Unpack[TuneOptions]) -> BetaStudy: ...
@overload
def tune_beta(network: Any = ..., dataset: Any = ..., seeds: Seeds = ..., *,
              dry_run: Literal[True], **options: Unpack[TuneOptions]) -> DryRun: ...
@overload
def tune_beta(network: Any = ..., dataset: Any = ..., seeds: Seeds = ..., *,
              dry_run: bool, **options: Unpack[TuneOptions]) -> BetaStudy | DryRun: ...
# fmt: on
@spells_out(TuneOptions)
def tune_beta(
    network: Any = "mlp",
    dataset: Any = "digits",
    seeds: Seeds = 3,
    *,
    dry_run: bool = False,
    **options: Unpack[TuneOptions],
) -> BetaStudy | DryRun:
    """Chooses NLReLU's β on validation data, then compares the winner with the baseline on the test split.

    Args:
        network, dataset, seeds, dry_run: As in `compare`.
        **options

    Returns:
        The study, with `best_beta` and `beta_range`. With `dry_run`, a `DryRun`.
    """
    given = stated(options, TuneOptions)
    command = repeat_command("tune", "tune_beta", {"network": network, "dataset": dataset, "seeds": seeds, **given})
    values, counts = parse_betas(given.get("betas", PAPER_BETAS)), seed_counts(seeds, given.get("max_seeds"))
    folds = whole_number("folds", given["folds"], low=2, high=_MOST_FOLDS) if "folds" in given else HOLDOUT
    trials = _read_trials(given, values)
    setup = Setup("tune", network, dataset, given, folds)
    baseline = setup.activation(given.get("baseline", "original"))
    if baseline.name == "nlrelu":
        raise InputError("tune sets NLReLU against another activation. Name one with baseline, such as 'relu'.")
    # β is also the slope at 0, so at a poor rate it would be chosen for making up for that.
    middle = Activation.parse("nlrelu", values[len(values) // 2])

    def contenders(betas: list[float]) -> list[Contender]:
        activations = [Activation.parse("nlrelu", beta) for beta in betas]
        return [Contender(setup.design, each, each.label, middle) for each in activations]

    notes = setup.notes([baseline])
    if trials and dry_run:
        notes.append("A Bayesian search chooses its values as it goes; those listed stand in for them.")
    plan = Plan("tune", f"The best β for {setup.title}", command, notes, {"baseline": baseline.label})
    stand_ins = [round(values[0] + (values[-1] - values[0]) * number / trials, 3) for number in range(trials)]
    rival = Contender(setup.design, baseline, baseline.label, baseline)
    driver = Driver(setup, plan, [rival, *contenders(stand_ins or values)], counts)
    if dry_run:
        return driver.dry_run()
    scale = setup.design.recipe.judged.scale

    def choose(train: Callable[[list[Contender]], None]) -> None:
        tried: set[float] = set()
        means: dict[float, float] = {}

        def score(betas: list[float]) -> list[float]:
            if new := [beta for beta in dict.fromkeys(betas) if beta not in tried]:
                train(([] if tried else [rival]) + contenders(new))
                tried.update(new)
                means.update(BetaStudy(setup.default_folder).validation_scores())
            # A NaN would count as a failed trial, and three of those end keras-tuner's search.
            worst = (min if scale.higher_is_better else max)(means.values(), default=0.0)
            return [means.get(beta, worst) for beta in betas]

        if not trials:
            # The grid oracle opens only two trials at a time, which would leave most workers idle.
            score(values)
        _drive(_oracle(values, trials, scale), _RANDOM_TRIALS if trials else 1, score, is_continuous=bool(trials))

    return driver.carry_out(BetaStudy, choose)


def _read_trials(options: dict[str, Any], values: list[float]) -> int:
    """How many values a Bayesian search tries, or 0 for a grid."""
    if one_of("search", options.get("search", "grid"), ("grid", "bayesian")) == "grid":
        if "trials" in options:
            raise InputError("trials applies only to search='bayesian'; a grid tries every beta.")
        return 0
    if len(values) < 2:
        raise InputError("A Bayesian search needs a range: give at least two betas.")
    return whole_number("trials", options.get("trials", _DEFAULT_TRIALS), high=MOST_BETAS)


def _oracle(values: list[float], trials: int, scale: Scale) -> Any:
    # It is slow to import, and only this kind of study needs it.
    import keras_tuner

    space = keras_tuner.HyperParameters()
    objective = keras_tuner.Objective(f"val_{scale.name}", "max" if scale.higher_is_better else "min")
    if trials:
        space.Float("beta", values[0], values[-1])
        return keras_tuner.oracles.BayesianOptimizationOracle(
            objective, trials, num_initial_points=_RANDOM_TRIALS, seed=1, hyperparameters=space
        )
    # hp.Float with a step would lose the last value to rounding.
    space.Choice("beta", values)
    return keras_tuner.oracles.GridSearchOracle(objective, seed=1, hyperparameters=space)


def _drive(oracle: Any, at_first: int, score: _Score, is_continuous: bool) -> None:
    """Runs a fresh oracle to its end. After a restart it asks for the same trials, and the store answers at once."""
    oracle.verbose = 0
    with tempfile.TemporaryDirectory() as folder:
        oracle._set_project_dir(folder, "beta")
        # How many trials are open at once doesn't depend on the workers, so neither does the search.
        for count in itertools.chain([at_first], itertools.repeat(1)):
            offered = [oracle.create_trial(f"tuner{number}") for number in range(count)]
            trials = [trial for trial in offered if trial.status == "RUNNING"]
            if not trials:
                return
            betas = [float(trial.hyperparameters["beta"]) for trial in trials]
            scores = score([float(f"{beta:.3g}") for beta in betas] if is_continuous else betas)
            for trial, value in zip(trials, scores, strict=True):
                oracle.update_trial(trial.trial_id, {oracle.objective.name: value})
                trial.status = "COMPLETED"
                oracle.end_trial(trial)
