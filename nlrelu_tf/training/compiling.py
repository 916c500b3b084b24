"""Compiles a model for a recipe. Whatever its owner compiled stays, unless an option replaces it."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nlrelu_tf.errors import InputError, fold_name, one_of
from nlrelu_tf.models.inspection import all_layers
from nlrelu_tf.tasks.losses import get_loss
from nlrelu_tf.training.recipe import Recipe

OPTIMIZERS: dict[str, Callable[..., keras.Optimizer]] = {
    "momentum": partial(keras.optimizers.SGD, momentum=0.9),
    **{
        name.lower(): kind
        for name, kind in vars(keras.optimizers).items()
        if isinstance(kind, type) and issubclass(kind, keras.Optimizer) and not name.endswith("Optimizer")
    },
}
_STEPS_SAMPLED = 64


def has_own_step(model: keras.Model) -> bool:
    return type(model).train_step is not keras.Model.train_step


def has_own_loss(model: keras.Model) -> bool:
    return has_own_step(model) or type(model).compute_loss is not keras.Model.compute_loss


def compiled_settings(model: keras.Model) -> dict[str, Any]:
    """The losses and metrics that `compile` was given."""
    given = model._compile_config.config if model.compiled else {}
    return {name: given.get(name) for name in ("loss", "loss_weights", "metrics", "weighted_metrics")}


def metric_variables(model: keras.Model) -> list[keras.Variable]:
    return [variable for metric in model.metrics for variable in metric.variables]


def new_optimizer(name: str, adam_epsilon: float | None = None) -> keras.Optimizer:
    name = one_of("optimizer", name, OPTIMIZERS)
    return OPTIMIZERS[name](**({"epsilon": adam_epsilon} if name == "adam" and adam_epsilon else {}))


def with_output_scale(model: keras.Model, recipe: Recipe) -> keras.Model:
    if recipe.output_scale is None:
        return model
    in_units = keras.layers.Rescaling(*map(list, recipe.output_scale), name="target_units", dtype="float32")
    return keras.Model(model.input, in_units(model.output), name=model.name)


def set_precision(model: keras.Model, precision: str | None) -> None:
    for layer in all_layers(model) if precision else ():
        if keras.backend.is_float_dtype(layer.compute_dtype) and layer.dtype_policy.name != precision:
            layer.dtype_policy = precision


def compile_model(model: keras.Model, recipe: Recipe, objects: Mapping[str, Any], has_targets: bool = True) -> None:
    settings = compiled_settings(model)
    changes: dict[str, Any] = {}
    if (loss := objects.get("loss", recipe.loss)) is not None:
        changes["loss"] = keras.tree.map_structure(get_loss, loss)
    elif settings["loss"] is None and has_targets and not has_own_loss(model):
        changes["loss"] = recipe.task.loss()
        if recipe.output_scale:
            # The loss is that of standardised targets, for which the usual rates are meant.
            changes["loss_weights"] = 1 / float(np.mean(np.square(recipe.output_scale[0])))
    if "loss" in changes and settings["loss"] is None and not settings["metrics"]:
        changes["metrics"] = recipe.task.keras_metrics()
    if "metric" in objects:
        changes["metrics"] = [*keras.tree.flatten(changes.get("metrics", settings["metrics"]) or []), objects["metric"]]
    settings |= changes
    for metric in keras.tree.flatten([settings["metrics"], settings["weighted_metrics"]]):
        _drop_automatic_number(metric)
    optimizer = objects.get("optimizer")
    if optimizer is None and (recipe.optimizer or not model.compiled or model.optimizer is None):
        optimizer = new_optimizer(recipe.optimizer or "adam", recipe.adam_epsilon)
    if changes or optimizer is not None or recipe.precision:
        # A subclass's own `compile` may take anything, and what it set is still there.
        keras.Model.compile(model, model.optimizer if optimizer is None else optimizer, jit_compile=False, **settings)


def _drop_automatic_number(metric: Any) -> None:
    """Keras names a process's second AUC `auc_1`, which would be another column in each notebook run."""
    if isinstance(metric, keras.Metric):
        stem = re.sub(r"_\d+$", "", metric.name)
        metric.name = stem if fold_name(stem) == fold_name(type(metric).__name__) else metric.name


def schedule_of(optimizer: keras.Optimizer) -> Callable[[Any], Any] | None:
    """The rate at each step, or None if it is a number."""
    rate = getattr(optimizer, "inner_optimizer", optimizer)._learning_rate
    if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
        return rate
    return None if isinstance(rate, keras.Variable) or not callable(rate) else lambda step: rate()


def peak_of(schedule: Callable[[Any], Any], steps: int) -> float:
    """About the highest rate of a schedule, which need not come first."""
    sampled = np.unique(np.geomspace(1, steps + 1, _STEPS_SAMPLED).astype(np.int64) - 1)
    peak = float(np.nanmax([float(schedule(tf.constant(step))) for step in sampled]))
    if not 0 < peak < np.inf:
        raise InputError(f"The learning rate's schedule must be finite, and above 0 at some step. Its peak is {peak}.")
    return float(f"{peak:.3g}")


class _Scaled(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, schedule: Callable[[Any], Any], factor: tf.Variable):
        self._schedule, self._factor = schedule, factor

    def __call__(self, step: Any) -> Any:
        return tf.cast(self._schedule(step), tf.float32) * self._factor


def rate_variable(optimizer: keras.Optimizer, recipe: Recipe, objects: Mapping[str, Any]) -> Any:
    """The variable through which runs with different rates share a trace: the rate, or a factor on the schedule."""
    schedule = objects.get("schedule") or schedule_of(optimizer)
    if schedule is None:
        return optimizer.learning_rate.value
    factor = tf.Variable(1.0, trainable=False)
    optimizer.learning_rate = _Scaled(schedule if recipe.schedule_peak else lambda step: 1.0, factor)
    return factor
