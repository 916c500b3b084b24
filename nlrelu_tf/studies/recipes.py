"""Settles a recipe's parts from the options, the compiled model and the data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.errors import InputError, one_of, positive_number, whole_number
from nlrelu_tf.internals.importing import import_object
from nlrelu_tf.models.inspection import all_layers
from nlrelu_tf.tasks.losses import get_loss
from nlrelu_tf.tasks.task import Task
from nlrelu_tf.training.compiling import OPTIMIZERS, peak_of, schedule_of
from nlrelu_tf.training.feed import STANDARDIZE
from nlrelu_tf.training.recipe import PRECISIONS
from nlrelu_tf.training.stopping import cap_on_steps

_DEFAULT_BATCH_SIZE = 100
# Where a search for the rate starts, for the optimisers that don't take Adam's.
_USUAL_RATES = {"sgd": 0.05, "momentum": 0.01, "adagrad": 0.01, "ftrl": 0.01, "adadelta": 1.0, "lion": 1e-4}


def own_objects(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that hold the user's own objects, or name them as `module:name`."""
    objects = {}
    for name in ("loss", "optimizer", "augment"):
        value = options.get(name)
        if isinstance(value, str) and (":" in value or name == "augment"):
            value = import_object(value)
        if value is not None and not isinstance(value, str):
            objects[name] = value() if isinstance(value, type) else value
    if callable(options.get("learning_rate")):
        objects["schedule"] = options["learning_rate"]
    if not isinstance(objects.get("optimizer"), keras.Optimizer | None):
        raise InputError(f"optimizer must be a Keras optimiser or its name. Received: {objects['optimizer']!r}")
    if "augment" in objects and not callable(objects["augment"]):
        raise InputError(f"augment must be a layer or a function. Received: augment={objects['augment']!r}")
    return objects


def named_loss(options: Mapping[str, Any], objects: Mapping[str, Any]) -> str | None:
    if "loss" in objects or "loss" not in options:
        return None
    get_loss(options["loss"])
    return options["loss"]


def read_scale(options: Mapping[str, Any]) -> Any:
    """None, a factor, or STANDARDIZE."""
    scale = options.get("scale")
    if isinstance(scale, str):
        try:
            scale = float(scale)
        except ValueError:
            return one_of("scale", str(scale).replace("ise", "ize"), [STANDARDIZE])
    return None if scale is None else positive_number("scale", scale)


def read_precision(options: Mapping[str, Any], model: keras.Model | None) -> tuple[str | None, str]:
    """The precision to impose, if it isn't the model's own, and the one that will apply."""
    policies = {layer.dtype_policy.name for layer in all_layers(model)} if model else set()
    own = next((name for name in (*PRECISIONS[1:], "float64", "bfloat16", "float16") if name in policies), "float32")
    wanted = one_of("precision", options["precision"], PRECISIONS) if "precision" in options else own
    return None if wanted == own else wanted, wanted


def read_length(options: Mapping[str, Any], examples: int) -> dict[str, Any]:
    """The recipe's `steps`, `until_flat` and `batch_size`."""
    if "steps" in options and "epochs" in options:
        raise InputError("steps and epochs conflict: give one of them.")
    batch_size = whole_number("batch_size", options.get("batch_size", _DEFAULT_BATCH_SIZE))
    per_epoch = math.ceil(examples / batch_size)
    if "epochs" in options:
        steps = per_epoch * whole_number("epochs", options["epochs"], high=1_000_000)
    else:
        steps = whole_number("steps", options["steps"]) if "steps" in options else cap_on_steps(per_epoch)
    return {"steps": steps, "until_flat": not {"steps", "epochs"} & options.keys(), "batch_size": batch_size}


@dataclass(frozen=True)
class Optimization:
    """
    Attributes:
        name: The optimiser's, if an option names one.
        is_given: Whether the user stated or compiled the rate. If not, it is where a search starts.
    """

    name: str | None
    label: str
    rate: float
    is_given: bool
    schedule: Any = None

    @classmethod
    def of(
        cls, options: Mapping[str, Any], objects: Mapping[str, Any], model: keras.Model | None, usual: float, steps: int
    ) -> "Optimization":
        is_named = "optimizer" in options and "optimizer" not in objects
        name = one_of("optimizer", options["optimizer"], OPTIMIZERS) if is_named else None
        given = None if name else objects.get("optimizer", model.optimizer if model and model.compiled else None)
        label = name or (type(getattr(given, "inner_optimizer", given)).__name__.lower() if given else "adam")
        if "learning_rate" in options and "schedule" not in objects:
            return cls(name, label, positive_number("learning_rate", options["learning_rate"]), True)
        if schedule := objects.get("schedule") or (given and schedule_of(given)):
            return cls(name, label, peak_of(schedule, steps), True, schedule)
        if given:
            # The shortest decimal that gives the same float32.
            return cls(name, label, float(str(np.float32(given.learning_rate.numpy()))), True)
        return cls(name, label, _USUAL_RATES.get(label, usual), False)


def read_class_weight(value: Any, task: Task, dataset: Dataset) -> tuple[float, ...] | None:
    """A weight for each class, from a mapping by the classes' names or else by their numbers."""
    if value is None:
        return None
    if task.name != "classification":
        raise InputError(f"class_weight needs one class for each example, but the task is {task}. Use sample_weight.")
    count = max(task.outputs, 2)
    if isinstance(value, str) and ":" not in value:
        one_of("class_weight", value, ["balanced"])
        sizes = np.bincount(dataset.y[dataset.partition()[0]].ravel().astype(int), minlength=count)
        return tuple((sizes.sum() / np.count_nonzero(sizes) / np.maximum(sizes, 1)).tolist())
    try:
        pairs = (part.rpartition(":")[::2] for part in value.split(",")) if isinstance(value, str) else value.items()
        weights = {str(name).strip(): float(weight) for name, weight in pairs}
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"class_weight must map classes to numbers, as in 0:1,1:5. Received: {value!r}") from None
    if not all(0 <= weight < math.inf for weight in weights.values()):
        raise InputError(f"class_weight must hold finite numbers from 0 up. Received: {value!r}")
    for names in (dataset.classes, tuple(map(str, range(count)))):
        if weights.keys() <= set(names):
            return tuple(weights.get(name, 1.0) for name in names)
    raise InputError(
        f"class_weight names classes that the data doesn't have. It has: {', '.join(dataset.classes[:30])}"
    )
