"""What a model would score if it ignored its inputs. A run must beat that, and a diverged run scores it."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nlrelu_tf.models.inspection import overriding
from nlrelu_tf.tasks.losses import takes_logits
from nlrelu_tf.tasks.task import CUSTOM, constant_output, holds_classes
from nlrelu_tf.training.batches import Split
from nlrelu_tf.training.evaluation import Evaluator
from nlrelu_tf.training.step import Learner

_SURE_LOGIT = 10.0
_MOST_BYTES, _MOST_EXAMPLES = 1 << 25, 20_000


def sample_size(split: Split) -> int:
    """How many examples settle a constant."""
    return max(1, min(_MOST_BYTES // split.example_bytes, _MOST_EXAMPLES))


def stand_in(learner: Learner, evaluator: Evaluator, training: Split, perfect: bool = False) -> Evaluator | None:
    """Scores the constant that suits `training` in place of the model's outputs, or with `perfect` the targets.

    None if the data has no targets, or the model's test step doesn't go through its `call`.
    """
    model, task, feed, specs = learner.model, learner.recipe.task, learner.recipe.feed, evaluator.output_specs
    if specs is None or "y" not in training.arrays:
        return None
    outputs = keras.tree.flatten(specs)
    are_logits = [
        bool(loss and takes_logits(loss)) if task.name in (CUSTOM, "regression") else not task.probabilities
        for loss in _by_output(model.loss, model, specs)
    ]

    def targets_of(y: Any) -> list[Any]:
        return _by_output(feed(y) if feed.rebuilds_inputs else y, model, specs)

    known = targets_of(tf.nest.map_structure(lambda y: y[training.indices], training.arrays["y"]))
    constants = [
        0.0 if y is None else constant_output(np.asarray(y), tuple(spec.shape), logits)
        for y, spec, logits in zip(known, outputs, are_logits, strict=True)
    ]

    def step(batch: Mapping[str, Any]) -> Any:
        real_call, size = model.call, tf.shape(tf.nest.flatten(batch)[0])[0]

        def call(*arguments: Any, **options: Any) -> Any:
            shapes: list[Any] = [[size, *spec.shape] for spec in outputs]
            # Only an output of varying size needs the model to run, for its shape.
            if not all(spec.shape.is_fully_defined() for spec in outputs):
                shapes = list(map(tf.shape, keras.tree.flatten(real_call(*arguments, **options))))
            filled = []
            for place, (spec, shape, y) in enumerate(zip(outputs, shapes, targets_of(batch["y"]), strict=True)):
                if perfect and y is not None:
                    y = (
                        tf.one_hot(tf.cast(y, tf.int32), spec.shape[-1])
                        if holds_classes(np.asarray(known[place]), tuple(spec.shape))
                        else y
                    )
                    y = tf.reshape(tf.cast(y, spec.dtype), shape)
                    filled.append(_SURE_LOGIT * (2 * y - 1) if are_logits[place] else y)
                else:
                    filled.append(tf.broadcast_to(tf.cast(constants[place], spec.dtype), shape))
            return keras.tree.pack_sequence_as(specs, filled)

        with overriding("call", {model: call}):
            return learner.test(batch)

    return Evaluator(learner, training.signature(None), evaluator.batch_size, step=step)


def _by_output(items: Any, model: keras.Model, outputs: Any) -> list[Any]:
    """Targets or losses, one for each output, as Keras matches them."""
    count = len(keras.tree.flatten(outputs))
    if isinstance(items, Mapping):
        names = sorted(outputs) if isinstance(outputs, Mapping) else getattr(model, "output_names", sorted(items))
        items = [items.get(name) for name in names]
    flat = keras.tree.flatten(items)
    return flat if len(flat) == count else flat * count if len(flat) == 1 else [None] * count
