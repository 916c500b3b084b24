"""The search for β. keras-tuner chooses the trials, and the workers and the store run and keep them."""

import itertools
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

import keras_tuner

from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.analysis.scores import per_seed
from nlrelu_tf.data.dataset import HOLDOUT
from nlrelu_tf.errors import InputError, one_of, whole_number
from nlrelu_tf.execution.planned import PlannedRun
from nlrelu_tf.studies.beta_study import BetaStudy
from nlrelu_tf.studies.estimate import DryRun, plan_only
from nlrelu_tf.studies.options import MOST_BETAS, PAPER_BETAS, Setup, TrainingOptions, as_seeds, parse_betas
from nlrelu_tf.studies.plan import Plan, repeat_command
from nlrelu_tf.studies.session import open_session, require_few_enough

_MOST_FOLDS = 100
_DEFAULT_TRIALS, _RANDOM_TRIALS = 8, 3
_OBJECTIVE = "val_accuracy"
_Score = Callable[[list[float]], list[float]]


def tune_beta(
    network: Any = "mlp",
    dataset: Any = "digits",
    seeds: int = 3,
    *,
    betas: Any = PAPER_BETAS,
    folds: int | None = None,
    search: str = "grid",
    trials: int | None = None,
    **options: Unpack[TrainingOptions],
) -> BetaStudy | DryRun:
    """Chooses NLReLU's β on validation data, then compares the winner with ReLU on the test split.

    Args:
        network, dataset, seeds, **options: As in `compare`.
        betas: Numbers, or `"first:last:step"`.
        folds: Cross-validates with this many folds, in place of one validation split.
        search: `"grid"` tries every β. `"bayesian"` tries `trials` values (8 by default) between the extremes.

    Returns:
        The study, with `best_beta` and `beta_range`. With `dry_run=True`, a `DryRun`.
    """
    given = {"network": network, "dataset": dataset, "seeds": seeds, "betas": betas, "folds": folds, "search": search}
    command = repeat_command("tune", "tune_beta", {**given, "trials": trials, **options})
    values, numbers, search = parse_betas(betas), as_seeds(seeds), one_of("search", search, ("grid", "bayesian"))
    splits = HOLDOUT if folds is None else whole_number("folds", folds, low=2, high=_MOST_FOLDS)
    if search == "grid" and trials is not None:
        raise InputError("trials applies only to search='bayesian'; a grid tries every beta.")
    if search == "bayesian" and len(values) < 2:
        raise InputError("A Bayesian search needs a range: give at least two betas.")
    count = (
        len(values)
        if search == "grid"
        else whole_number("trials", _DEFAULT_TRIALS if trials is None else trials, high=MOST_BETAS)
    )
    require_few_enough((count + 1) * len(numbers) * splits)
    setup = Setup(network, dataset, options)

    def runs_of(*activations: Activation) -> list[PlannedRun]:
        return [
            setup.planned(each, seed, folds=splits, fold=fold)
            for each in activations
            for seed in numbers
            for fold in range(splits)
        ]

    folder, baseline = setup.default_folder("tune"), runs_of(Activation("relu"))
    plan = Plan("tune", f"The best β for {setup.title}", command, setup.notes(splits), setup.details())
    if setup.dry_run:
        if search == "bayesian":
            values = [round(values[0] + (values[-1] - values[0]) * number / count, 3) for number in range(count)]
            plan.notes.append("A Bayesian search chooses its values as it goes; those listed stand in for them.")
        return plan_only(
            folder, baseline + runs_of(*(Activation("nlrelu", beta) for beta in values)), setup.hardware, plan.notes
        )

    at_once = len(baseline) * (count + 1 if search == "grid" else 1)
    with open_session(folder, plan, baseline, setup.hardware, setup.verbose, at_once) as session:
        tried: set[float] = set()

        def train(trial_betas: list[float]) -> None:
            if new := [beta for beta in dict.fromkeys(trial_betas) if beta not in tried]:
                session.run(([] if tried else baseline) + runs_of(*(Activation("nlrelu", beta) for beta in new)))
                tried.update(new)

        def score(trial_betas: list[float]) -> list[float]:
            train(trial_betas)
            means = per_seed(BetaStudy(folder).runs, "beta", _OBJECTIVE).mean()
            # A NaN would count as a failed trial, and three of those end keras-tuner's search.
            return means.reindex(trial_betas).fillna(0.0).tolist()

        if search == "grid":
            train(_grid_trials(values))
        else:
            _search_bayesian(values, count, score)
        study = BetaStudy(folder)
        study.report()
    return study


def _grid_trials(values: list[float]) -> list[float]:
    space = keras_tuner.HyperParameters()
    # hp.Float with a step would lose the last value to rounding.
    space.Choice("beta", values)
    # This oracle opens only two trials at a time, and never reads a score. So take its whole list first, and then
    # every worker has something to do.
    listed: list[float] = []

    def note(betas: list[float]) -> list[float]:
        listed.extend(betas)
        return [0.0] * len(betas)

    _drive(partial(keras_tuner.oracles.GridSearchOracle, hyperparameters=space), 1, note)
    return listed


def _search_bayesian(values: list[float], trials: int, score: _Score) -> None:
    space = keras_tuner.HyperParameters()
    space.Float("beta", values[0], values[-1])
    settings = {"hyperparameters": space, "max_trials": trials, "num_initial_points": _RANDOM_TRIALS}
    oracle = partial(keras_tuner.oracles.BayesianOptimizationOracle, **settings)
    _drive(oracle, _RANDOM_TRIALS, lambda betas: score([float(f"{beta:.3g}") for beta in betas]))


def _drive(make_oracle: Callable[..., keras_tuner.Oracle], at_first: int, score: _Score) -> None:
    """Runs a fresh oracle to its end. After a restart it asks for the same trials, and the store answers at once."""
    oracle = make_oracle(objective=keras_tuner.Objective(_OBJECTIVE, "max"), seed=1)
    oracle.verbose = 0
    with tempfile.TemporaryDirectory() as folder:
        oracle._set_project_dir(folder, "beta")
        # How many trials are open at once doesn't depend on the workers, so neither does the search.
        for count in itertools.chain([at_first], itertools.repeat(1)):
            offered = [oracle.create_trial(f"tuner{number}") for number in range(count)]
            trials = [trial for trial in offered if trial.status == "RUNNING"]
            if not trials:
                return
            scores = score([float(trial.hyperparameters["beta"]) for trial in trials])
            for trial, value in zip(trials, scores, strict=True):
                oracle.update_trial(trial.trial_id, {_OBJECTIVE: value})
                trial.status = "COMPLETED"
                oracle.end_trial(trial)
