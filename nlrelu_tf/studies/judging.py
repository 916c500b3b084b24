"""Settles which metric a study judges, and which way it points."""

from dataclasses import dataclass, replace
from typing import Any

import keras

from nlrelu_tf.errors import InputError, fold_name
from nlrelu_tf.internals.importing import import_object
from nlrelu_tf.tasks.metrics import METRICS
from nlrelu_tf.tasks.scale import Scale
from nlrelu_tf.tasks.task import Task
from nlrelu_tf.training.batches import Split
from nlrelu_tf.training.constant import sample_size, stand_in
from nlrelu_tf.training.evaluation import Evaluator
from nlrelu_tf.training.recipe import Judged
from nlrelu_tf.training.step import Learner

_DIRECTIONS = {"max": True, "min": False}
_OURS = {fold_name(name): name for name in ("loss", *METRICS)}


@dataclass(frozen=True)
class Wanted:
    """The `metric` option: a name or an object, and its direction if that was stated."""

    metric: Any = None
    higher_is_better: bool | None = None

    @classmethod
    def of(cls, value: Any) -> "Wanted":
        parts = value.split(":", 1) if isinstance(value, str) else value if isinstance(value, tuple) else ()
        if len(parts) == 2 and parts[0] in _DIRECTIONS:
            return replace(cls.of(parts[1]), higher_is_better=_DIRECTIONS[parts[0]])
        value = import_object(value) if isinstance(value, str) and ":" in value else value
        if not (value is None or isinstance(value, str) or callable(value)):
            raise InputError(f"metric must be a name, a Keras metric or a function. Received: metric={value!r}")
        return cls(value() if isinstance(value, type) else value)

    @property
    def ours(self) -> str | None:
        return _OURS.get(fold_name(self.metric)) if isinstance(self.metric, str) else None

    def to_compile(self, compiled: list[str]) -> Any:
        """The Keras metric to add to a model whose logs have these names, if it needs one."""
        if not isinstance(self.metric, str):
            return self.metric
        if self.ours or self.metric in compiled:
            return None
        try:
            return keras.metrics.get(self.metric)
        except (ValueError, TypeError):
            names = ", ".join(dict.fromkeys([*compiled, *_OURS.values()]))
            raise InputError(
                f"metric must be one of {names}, or a Keras metric. Received: metric={self.metric!r}"
            ) from None


def judged_by_name(name: str, task: Task) -> Judged:
    """One of our own metrics, or the loss."""
    if name == "loss":
        return Judged(Scale.of(name))
    if task.name not in METRICS[name].tasks:
        suited = ", ".join(other for other, metric in METRICS.items() if task.name in metric.tasks)
        raise InputError(f"The metric {name} doesn't suit {task}. Give {suited}, loss or a Keras metric.")
    return Judged(replace(Scale.of(name), higher_is_better=METRICS[name].higher_is_better), name)


def judged_by_log(name: str, wanted: Wanted, learner: Learner, evaluator: Evaluator, training: Split) -> Judged:
    """A metric that the model's test step gives."""
    metrics = [each for outer in learner.model.metrics for each in (outer, *getattr(outer, "metrics", ()))]
    # With several outputs, a log's name starts with its output's.
    metric = max((each for each in metrics if name.endswith(each.name)), key=lambda each: len(each.name), default=None)
    higher_is_better = wanted.higher_is_better
    if higher_is_better is None:
        higher_is_better = _direction(name, metric, learner, evaluator, training)
    is_plain = "sample_weight" not in training.arrays and metric is not None and metric.name == name
    formula = _same_formula(metric, learner.recipe.task) if is_plain else None
    return Judged(replace(Scale.of(name), higher_is_better=higher_is_better), formula)


def _direction(name: str, metric: Any, learner: Learner, evaluator: Evaluator, training: Split) -> bool:
    if stated := getattr(metric, "_direction", None):
        return stated == "up"
    if name.endswith("loss"):
        return False
    # Predicting the targets themselves must be better than predicting a constant.
    sample = training.sample(sample_size(training))
    stand_ins = [stand_in(learner, evaluator, sample, perfect) for perfect in (True, False)]
    scores = [each.score(sample)[name] for each in stand_ins if each]
    if scores and (scores[0] > scores[1] or scores[0] < scores[1]):
        return scores[0] > scores[1]
    raise InputError(f"Is a higher {name} better, or a lower? Give metric='max:{name}' or metric='min:{name}'.")


def _same_formula(metric: Any, task: Task) -> str | None:
    """Ours has a value for each example, where Keras's can only be followed through groups of them."""
    kind = type(metric)
    if task.name == "regression":
        return {keras.metrics.MeanAbsoluteError: "mae", keras.metrics.RootMeanSquaredError: "rmse"}.get(kind)
    if task.name != "classification":
        return None
    if task.outputs > 1:
        same = keras.metrics.CategoricalAccuracy if task.one_hot else keras.metrics.SparseCategoricalAccuracy
        return "accuracy" if kind is same else None
    is_same = kind is keras.metrics.BinaryAccuracy and metric.threshold == (0.5 if task.probabilities else 0.0)
    return "accuracy" if is_same else None
