"""Traces a run's steps before any worker starts, which finds bad input early and tells what the run computes."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import tensorflow as tf

from nlrelu_tf.errors import InputError, blaming_input
from nlrelu_tf.internals.fingerprint import fingerprint
from nlrelu_tf.internals.snapshot import Snapshot
from nlrelu_tf.models.seeding import SeededModel
from nlrelu_tf.studies.judging import Wanted, judged_by_log, judged_by_name
from nlrelu_tf.training.batches import Split
from nlrelu_tf.training.compiling import compiled_settings, metric_variables
from nlrelu_tf.training.evaluation import Evaluator
from nlrelu_tf.training.recipe import Recipe
from nlrelu_tf.training.spec import RunSpec
from nlrelu_tf.training.state import is_stream
from nlrelu_tf.training.step import Learner

CALLS_PYTHON = "calls Python"


def rehearse(
    spec: RunSpec, seeded: SeededModel, objects: Mapping[str, Any], wanted: Wanted, training: Split, sets_rate: bool
) -> tuple[Recipe, list[Any]]:
    """The spec's recipe with its judged metric, the user's objects and its steps' hash; and what the steps capture.

    Args:
        seeded: The spec's model, which this uses up.
        sets_rate: Whether an option changes the optimiser or its rate.
    """
    own_metrics = compiled_settings(seeded.model)
    has_own_metrics = bool(own_metrics["metrics"] or own_metrics["weighted_metrics"])

    def trace(objects: Mapping[str, Any], seeded: SeededModel | None) -> tuple[Learner, Evaluator]:
        recipe = replace(spec.recipe, objects=Snapshot.of(dict(objects)) if objects else None)
        with blaming_input(f"Keras can't evaluate {spec.network.name} on this data"):
            learner = Learner(replace(spec, recipe=recipe), training.signature(None), seeded)
            return learner, Evaluator(learner, training.signature(None), recipe.batch_size)

    learner, evaluator = trace(objects, seeded)
    name, compiled = wanted.metric, evaluator.names
    if (metric := wanted.to_compile(compiled)) is not None:
        if len(tf.nest.flatten(evaluator.output_specs)) > 1:
            raise InputError(f"For a model with several outputs, metric must be one of {', '.join(compiled)}.")
        learner, evaluator = trace({**objects, "metric": metric}, None)
        name = next((each for each in evaluator.names if each not in compiled), None)
        if name is None:
            raise InputError(
                f"The model's test_step ignores compiled metrics. metric must be one of {', '.join(compiled)}."
            )
    elif name is None and has_own_metrics:
        name = next((each for each in _compiled_names(learner) if each in compiled), None)

    task = spec.recipe.task
    if name is not None and name != "loss" and name in evaluator.names:
        judged = judged_by_log(name, wanted, learner, evaluator, training)
    else:
        judged = judged_by_name(wanted.ours or task.metric, task)
        _require_comparable(judged.formula, evaluator, training)

    with blaming_input(f"Keras can't train {spec.network.name} on this data"):
        signature = training.signature(min(spec.recipe.batch_size, len(training)))
        step = tf.function(lambda batch: learner.train(batch), autograph=False).get_concrete_function(signature)
    if sets_rate and not any(variable is learner.rate for variable in step.variables):
        raise InputError(
            f"The train_step of {spec.network.name} doesn't use self.optimizer, so options can't change its optimiser "
            "or learning rate. Compile it with those that you want."
        )
    recipe = replace(learner.recipe, judged=judged, graph=_hash(learner, step, evaluator.step))
    return recipe, [*step.captured_inputs, *evaluator.step.captured_inputs]


def _compiled_names(learner: Learner) -> list[str]:
    """The logs of the metrics that `compile` was given, in their order."""
    return list(learner.model._compile_metrics.result()) if learner.model._compile_metrics.built else []


def _require_comparable(formula: str | None, evaluator: Evaluator, training: Split) -> None:
    if formula and (
        len(tf.nest.flatten(evaluator.output_specs)) != 1 or tf.nest.is_nested(training.arrays.get("y", ()))
    ):
        raise InputError(
            f"The metric {formula} needs one output with one target. Give one of {', '.join(evaluator.names)}."
        )


def _hash(learner: Learner, *steps: Any) -> str:
    # The network's identity stands for its weights, and the spec for the seeds and the rate.
    streams = [variable for step in steps for variable in step.variables if is_stream(variable)]
    metrics = [variable.value for variable in metric_variables(learner.model)]
    ignoring = [*(variable.value for variable in learner.model.variables), *streams, *metrics, learner.rate]
    digests = [fingerprint(step, ignoring=ignoring) for step in steps]
    return CALLS_PYTHON if None in digests else hashlib.sha256(repr(digests).encode()).hexdigest()
