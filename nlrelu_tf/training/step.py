"""One training step and one evaluation batch, as TensorFlow graphs."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from keras.src.random.seed_generator import global_seed_generator

from nlrelu_tf.activations import kernel
from nlrelu_tf.activations.layer import NLReLU
from nlrelu_tf.models.heads import to_logits
from nlrelu_tf.models.inspection import all_layers, call_in_graph, model_inputs, overriding
from nlrelu_tf.models.seeding import is_random_state
from nlrelu_tf.training.cpu.shortcuts import Shortcuts
from nlrelu_tf.training.feed import Feed
from nlrelu_tf.training.optimizers import OPTIMIZERS
from nlrelu_tf.training.spec import RunSpec

_REPLICA_SEED_STRIDE = 7919
_DRAWS_PER_STEP = 1024
_VECTOR_WIDTH = 16
# Dynamic loss scaling, with Keras's settings.
_FIRST_LOSS_SCALE, _STEPS_BEFORE_GROWTH = 2.0**15, 2000


class Progress(NamedTuple):
    """The scalars that pass from step to step. The sums cover the steps since the last point of the curve."""

    loss_sum: Any = 0.0
    correct: Any = 0
    updates: Any = 0
    loss_scale: Any = _FIRST_LOSS_SCALE
    updates_at_scale: Any = 0
    seed: Any = 0


class Step:
    """The maths of training `model`. β and the learning rate are arguments, so that runs can share a trace."""

    def __init__(self, spec: RunSpec, model: keras.Model, feed: Feed, shortcuts: bool, fused: bool):
        self._spec, self._model, self._feed, self._shortcuts, self._fused = spec, model, feed, shortcuts, fused
        self._optimizer = OPTIMIZERS[spec.optimizer]
        self.fixed_beta_layers = [
            layer
            for layer in all_layers(model)
            if spec.activation.name == "nlrelu" and type(layer) is NLReLU and spec.network.is_studied(layer)
        ]
        self._weights = model.trainable_variables
        self._transposed = {
            id(v): tf.Variable(tf.transpose(v)) for v in self._weights if fused and _better_transposed(v)
        }
        self._targets = [self._transposed.get(id(v), v.value) for v in self._weights]
        self._slots = [
            [tf.Variable(tf.zeros_like(t), trainable=False) for _ in range(self._optimizer.slots)]
            for t in self._targets
        ]

    @property
    def slots(self) -> list[tf.Variable]:
        return [slot for slots in self._slots for slot in slots]

    @contextmanager
    def working_copies(self) -> Iterator[None]:
        """Wraps a loop of steps, which updates the transposed copies in place of the model's kernels."""
        pairs = [(v, self._transposed[id(v)]) for v in self._weights if id(v) in self._transposed]
        for variable, copy in pairs:
            copy.assign(tf.transpose(variable))
        yield
        for variable, copy in pairs:
            variable.assign(tf.transpose(copy))

    def train(
        self, x: tf.Tensor, y: tf.Tensor, batch_size: int, copies: int, rate: tf.Tensor, progress: Progress
    ) -> Progress:
        """Runs on each replica, with its share of `copies` of a batch. Every replica returns the same values."""
        context = tf.distribute.get_replica_context()
        scaled = self._spec.precision == "mixed_float16"
        # Replicas mirror dropout's seed, and would otherwise all draw the same mask.
        shift = tf.stack([tf.cast(context.replica_id_in_sync_group, tf.int64) * _REPLICA_SEED_STRIDE, 0])
        seeds = {id(v): tf.cast(shift, v.dtype) for v in self._model.variables if is_random_state(v)}
        with tf.GradientTape() as tape:
            values = [(v, tf.transpose(self._transposed[id(v)])) for v in self._weights if id(v) in self._transposed]
            values += [(v, v + seeds[id(v)]) for v in self._model.variables if id(v) in seeds]
            values += _global_random_state(progress) if context.num_replicas_in_sync == 1 else []
            with keras.StatelessScope(values, collect_losses=True) as scope:
                logits, penalty = self._forward(x, scope, training=True)
            losses = self._losses(logits, y, self._spec.loss)
            # Weighting by the replica's share keeps an uneven batch's gradient what one device would get.
            loss = tf.nn.compute_average_loss(losses + penalty, global_batch_size=batch_size * copies)
            objective = loss * progress.loss_scale if scaled else loss
        gradients = tape.gradient(objective, self._targets, unconnected_gradients="zero")
        totals = [loss, tf.reduce_sum(tf.cast(_hits(logits, y), tf.float32)), *map(tf.convert_to_tensor, gradients)]
        loss, correct, *gradients = context.all_reduce("sum", totals) if context.num_replicas_in_sync > 1 else totals

        for variable in self._model.non_trainable_variables:
            if (value := scope.get_current_value(variable)) is not None:
                _local(variable.value).assign(value - seeds[id(variable)] if id(variable) in seeds else value)
        correct = tf.cast(tf.round(correct / copies), tf.int32)
        progress = progress._replace(loss_sum=progress.loss_sum + loss * batch_size, correct=progress.correct + correct)
        return self._update_scaled(gradients, rate, progress) if scaled else self._update(gradients, rate, progress)

    def evaluate(self, x: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each example's loss, with the regularisers', and whether it is classified right."""
        with keras.StatelessScope(collect_losses=True) as scope:
            logits, penalty = self._forward(x, scope, training=False)
        return self._losses(logits, y, "logits") + penalty, _hits(logits, y)

    def _forward(self, x: tf.Tensor, scope: Any, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        with overriding("call", Shortcuts(self._model, self._fused).calls if self._shortcuts else {}):
            inputs = keras.tree.pack_sequence_as(model_inputs(self._model), [self._feed(x)])
            outputs = call_in_graph(self._model, inputs, training)[0]
        penalties = [*scope.losses, *(v.regularizer(tf.convert_to_tensor(v)) for v in self._weights if v.regularizer)]
        penalty = sum(tf.reduce_sum(tf.cast(term, tf.float32)) for term in penalties)
        return to_logits(outputs, self._spec.network.outputs_probabilities), penalty

    @contextmanager
    def with_beta(self, beta: tf.Tensor) -> Iterator[None]:
        """Wraps a trace, in which the studied NLReLU layers then take β from a tensor."""
        with overriding("call", {layer: partial(kernel.apply, beta=beta) for layer in self.fixed_beta_layers}):
            yield

    @staticmethod
    def _losses(logits: tf.Tensor, y: tf.Tensor, kind: str) -> tf.Tensor:
        if kind == "unguarded":
            return -tf.reduce_sum(tf.one_hot(y, logits.shape[1]) * tf.math.log(tf.nn.softmax(logits)), axis=1)
        return tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits)

    def _update(self, gradients: list[tf.Tensor], rate: tf.Tensor, progress: Progress) -> Progress:
        count = tf.cast(progress.updates + 1, tf.float32)
        for weight, target, slots, gradient in zip(self._weights, self._targets, self._slots, gradients, strict=True):
            target = _local(target)
            self._optimizer.update(target.handle, [_local(slot).handle for slot in slots], gradient, rate, count)
            if weight.constraint is not None:
                target.assign(weight.constraint(target.read_value()))
        return progress._replace(updates=progress.updates + 1)

    def _update_scaled(self, gradients: list[tf.Tensor], rate: tf.Tensor, progress: Progress) -> Progress:
        """Skips the update and halves the loss scale if float16 overflowed, and doubles it after a calm stretch."""

        def update() -> Progress:
            grow = progress.updates_at_scale + 1 >= _STEPS_BEFORE_GROWTH
            return self._update([gradient / progress.loss_scale for gradient in gradients], rate, progress)._replace(
                loss_scale=tf.where(grow, progress.loss_scale * 2, progress.loss_scale),
                updates_at_scale=tf.where(grow, 0, progress.updates_at_scale + 1),
            )

        finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(gradient)) for gradient in gradients])
        return tf.cond(
            finite, update, lambda: progress._replace(loss_scale=progress.loss_scale / 2, updates_at_scale=0)
        )


def _global_random_state(progress: Progress) -> list[tuple[keras.Variable, tf.Tensor]]:
    """A custom layer may call `keras.random` without a seed. It too must draw anew at each step, by the run's seed."""
    with tf.init_scope():
        state = global_seed_generator().state
    return [(state, tf.cast(tf.stack([progress.seed, progress.updates]), state.dtype) * [1, _DRAWS_PER_STEP])]


def _hits(logits: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return tf.equal(tf.argmax(logits, axis=1, output_type=tf.int32), y)


def _local(variable: Any) -> tf.Variable:
    """This replica's own copy. Replicas apply the same update, so they stay equal without further traffic."""
    return variable._get_on_device_or_primary() if isinstance(variable, tf.distribute.DistributedValues) else variable


def _better_transposed(variable: keras.Variable) -> bool:
    """Products are fastest when a kernel's last axis fills whole vectors, as 784 does and 100 doesn't."""
    if variable.name != "kernel" or len(variable.shape) != 2 or variable.constraint is not None:
        return False
    inputs, units = variable.shape
    return inputs > units > _VECTOR_WIDTH and inputs % _VECTOR_WIDTH == 0 and units % _VECTOR_WIDTH != 0
