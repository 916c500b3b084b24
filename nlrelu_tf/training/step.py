"""A compiled model's own training and test steps, on a recipe's batches."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nlrelu_tf.activations import kernel
from nlrelu_tf.activations.layer import NLReLU
from nlrelu_tf.errors import InputError
from nlrelu_tf.models.inspection import has_call, overriding, refresh_state, usable_names
from nlrelu_tf.models.seeding import SeededModel
from nlrelu_tf.training.compiling import compile_model, has_own_step, rate_variable, set_precision, with_output_scale
from nlrelu_tf.training.randomness import drawing_from
from nlrelu_tf.training.replicas import metrics_of_first_replica
from nlrelu_tf.training.spec import RunSpec


class Learner:
    """A run's model, compiled. β and the learning rate are variables, so that runs can share a trace.

    Args:
        signature: The specs of a batch, as from `Split.signature`.
        seeded: The spec's model, if it has been built already.
    """

    def __init__(self, spec: RunSpec, signature: Mapping[str, Any], seeded: SeededModel | None = None):
        self.recipe = recipe = spec.recipe
        self.seeded = seeded or spec.build()
        set_precision(self.seeded.model, recipe.precision)
        self.model = with_output_scale(self.seeded.model, recipe)
        objects = {} if recipe.objects is None else recipe.objects.restore()
        compile_model(self.model, recipe, objects, has_targets="y" in signature)
        self.rate = rate_variable(self.model.optimizer, recipe, objects)
        self._augment: Any = objects.get("augment")
        self._generator = keras.random.SeedGenerator(0)
        self._beta = tf.Variable(1.0, trainable=False)
        shares_beta = spec.activation.name == "nlrelu"
        self._beta_layers = [layer for layer in self.seeded.studied if shares_beta and type(layer) is NLReLU]
        # Variables that a trace makes would have it traced twice, and replicas can't make any.
        if not has_own_step(self.model) or (tf.distribute.has_strategy() and has_call(self.model)):
            blank = tf.nest.map_structure(lambda spec: tf.zeros([2, *spec.shape[1:]], spec.dtype), signature)
            with usable_names(self.model):
                self.model._symbolic_build(data_batch=self._data(blank, training=False))

    def start(self, spec: RunSpec) -> None:
        self.rate.assign(spec.recipe.learning_rate / (spec.recipe.schedule_peak or 1))
        beta = spec.activation.beta or 1.0
        for layer in self._beta_layers:
            layer.beta = beta
        self._beta.assign(beta)
        self.reset_metrics()

    def train(self, batch: Mapping[str, Any]) -> tf.Tensor:
        """Traces one step. Returns the loss that `fit` would show: the mean since the metrics were reset."""
        with drawing_from(self._generator), usable_names(self.model):
            return scalars(self.model.train_step(self._data(batch, training=True)))["loss"]

    def test(self, batch: Mapping[str, Any]) -> tuple[dict[str, tf.Tensor], Any, Any]:
        """Traces one test step. Returns its logs, the targets as the metrics take them, and the model's outputs."""
        outputs: list[Any] = []
        call = self.model.call

        def noting_outputs(*arguments: Any, **options: Any) -> Any:
            outputs.append(call(*arguments, **options))
            return outputs[-1]

        data = self._data(batch, training=False)
        with drawing_from(self._generator), usable_names(self.model), self.sharing_beta():
            with overriding("call", {self.model: noting_outputs}), metrics_of_first_replica(self.model):
                logs = scalars(self.model.test_step(data))
            if not outputs and self.recipe.formulas:
                outputs.append(self.model(keras.utils.unpack_x_y_sample_weight(data)[0], training=False))
        y = self.recipe.feed(batch["y"]) if self.recipe.feed.rebuilds_inputs else batch.get("y")
        return logs, y, outputs[0] if outputs else None

    @contextmanager
    def sharing_beta(self) -> Iterator[None]:
        """Wraps a trace, in which the studied NLReLU layers then take β from a variable."""

        def call(inputs: tf.Tensor) -> tf.Tensor:
            return kernel.apply(inputs, tf.convert_to_tensor(self._beta))

        # A shortcut that has taken a layer's call wraps this one already.
        with overriding("call", {layer: call for layer in self._beta_layers if "call" not in vars(layer)}):
            yield

    def running_metrics(self, returned_loss: float) -> dict[str, float]:
        """Means since the metrics were reset. A step of the user's own may return a loss that no metric tracks."""
        results = self._results()
        means = dict(zip(self._result_names, results.numpy().tolist(), strict=True))
        return {**means, "loss": returned_loss} if has_own_step(self.model) else means

    def reset_metrics(self) -> None:
        self._reset()

    def final_weights(self) -> list[np.ndarray]:
        """The weights that `fit` would leave if it ended now. It swaps in the optimiser's moving averages."""
        weights = [weight.numpy() for weight in self.model.weights]
        optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
        if not (optimizer.use_ema and optimizer.built):
            return weights
        optimizer.finalize_variable_values(self.model.trainable_weights)
        averaged = [weight.numpy() for weight in self.model.weights]
        self.set_weights(weights)
        return averaged

    def set_weights(self, weights: list[np.ndarray]) -> None:
        for weight, array in zip(self.model.weights, weights, strict=True):
            weight.value.assign(array)
        refresh_state(self.model)

    @cached_property
    def _results(self) -> Any:
        def results() -> tf.Tensor:
            found = scalars(self.model.get_metrics_result())
            self._result_names = list(found)
            return tf.stack(list(found.values()))

        return tf.function(results, autograph=False).get_concrete_function()

    @cached_property
    def _reset(self) -> Any:
        return tf.function(self.model.reset_metrics, autograph=False).get_concrete_function()

    def _data(self, batch: Mapping[str, Any], training: bool) -> Any:
        recipe = self.recipe
        x, y, weights = batch["x"], batch.get("y"), batch.get("sample_weight")
        if training and recipe.class_weight:
            by_class = tf.gather(tf.constant(recipe.class_weight, tf.float32), tf.cast(tf.reshape(y, [-1]), tf.int32))
            weights = by_class if weights is None else by_class * weights
        y = None if y is None else recipe.task.targets(y)
        if training and self._augment is not None:
            x, y = self._augmented(x, y)
        if recipe.feed.rebuilds_inputs:
            y = recipe.feed(y)
        if y is None and weights is None:
            return recipe.feed(x)
        return keras.utils.pack_x_y_sample_weight(recipe.feed(x), y, weights)

    def _augmented(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Augmentation comes before scaling, so that it sees the values that its owner's pipeline would."""
        feed, augment = self.recipe.feed, self._augment
        if feed.shape is not None:
            # Keras's image layers would take a batch without a channel axis for one image.
            x = tf.cast(tf.reshape(x, [-1, *feed.shape]) if len(feed.shape) >= x.shape.rank else x, feed.dtype)
        if isinstance(augment, keras.Layer):
            changed = augment(x, training=True)
        elif _required_arguments(augment) == 2:
            changed, y = augment(x, y)
        else:
            changed = augment(x)
        for before, after in zip(tf.nest.flatten(x), tf.nest.flatten(changed), strict=True):
            if not after.shape.is_compatible_with(before.shape):
                raise InputError(
                    "augment must keep the inputs' shape, since validation and test data don't pass through it. "
                    f"It turns {before.shape} into {after.shape}."
                )
        return tf.nest.map_structure(lambda after, before: tf.ensure_shape(after, before.shape), changed, x), y


def scalars(logs: Any) -> dict[str, tf.Tensor]:
    """A number for each log; a metric that has one for each class gives their mean. The first stands in for `loss`."""
    if not isinstance(logs, Mapping) or not logs:
        raise InputError("A model's train_step and test_step must return a dictionary of figures, such as its loss.")
    found = {name: tf.reduce_mean(tf.cast(value, tf.float32)) for name, value in logs.items()}
    return found if "loss" in found else {"loss": next(iter(found.values())), **found}


def _required_arguments(function: Any) -> int:
    parameters = inspect.signature(function).parameters.values()
    return sum(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)
