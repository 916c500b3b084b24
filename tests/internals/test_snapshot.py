import threading

import cloudpickle
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from nlrelu_tf import InputError
from nlrelu_tf.internals.snapshot import Snapshot

X = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")


def copy_of(item):
    return cloudpickle.loads(cloudpickle.dumps(Snapshot.of(item))).restore()


class Gain(layers.Layer):
    def __init__(self):
        super().__init__()
        self.gain, self.scale = 1.0, keras.Variable(np.full(3, 2, "float32"))
        self.apply = lambda x: self.gain * self.scale * x
        self.compiled = tf.function(self.apply)

    def call(self, x):
        self.last_inputs = x
        return self.apply(x) + self.compiled(x)


def test_a_copy_has_every_attribute_and_shares_no_state():
    model = keras.Sequential([keras.Input((3,)), Gain()])
    model.layers[0].gain = 5.0
    model.layers[0].compiled = tf.function(model.layers[0].apply)
    model.predict(X, verbose=0)
    copy = copy_of(model)
    model.layers[0].scale.assign(np.zeros(3))
    np.testing.assert_allclose(copy(X), 20 * X, rtol=1e-6)


def test_a_function_that_names_a_layer_as_a_global_gets_the_copys():
    names = {"dense": layers.Dense(3)}
    model = keras.Sequential([keras.Input((3,)), names["dense"], layers.Lambda(eval("lambda x: dense(x)", names))])
    copy = copy_of(model)
    copy.set_weights([2 * np.eye(3), np.zeros(3)])
    np.testing.assert_allclose(copy(X), 4 * X)


class Warmup(keras.optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        return 0.01 * keras.ops.cast(step + 1, "float32")


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
def test_a_trained_optimiser_comes_back_afresh_with_its_settings(policy):
    def build():
        hidden = layers.Dense(2, name="hidden", dtype=policy)
        model = keras.Sequential([keras.Input((3,)), hidden, layers.Dense(3)])
        optimizer = keras.optimizers.AdamW(Warmup(), weight_decay=5.0, clipnorm=0.1, use_ema=True)
        optimizer.exclude_from_weight_decay([hidden.kernel])
        model.dtype_policy = policy
        model.compile(optimizer, "mse", metrics=["mae"])
        return model

    trained, fresh = build(), build()
    trained.train_on_batch(X, X)
    fresh.set_weights(trained.get_weights())
    copy = copy_of(trained)
    assert not copy.optimizer.built
    assert copy.train_on_batch(X, X) == fresh.train_on_batch(X, X)
    for got, expected in zip(*([*each.weights, *each.optimizer.variables] for each in (copy, fresh)), strict=True):
        np.testing.assert_array_equal(got, expected)


def test_vocabularies_and_augmentation_are_copied():
    lookup = layers.IntegerLookup()
    lookup.adapt([7, 7, 9])
    copy = copy_of({"lookup": lookup, "flip": layers.RandomFlip(seed=1)})
    np.testing.assert_array_equal(copy["lookup"](np.array([9, 7, 3])), [2, 1, 0])
    images = np.arange(32.0).reshape(8, 2, 2, 1)
    np.testing.assert_array_equal(copy["flip"](images), layers.RandomFlip(seed=1)(images))


def test_a_deep_model_is_copied_without_the_models_that_share_its_layers():
    inputs = x = keras.Input((3,))
    for _ in range(300):
        x = layers.Identity()(x)
    layers.Dense(5)(x)
    snapshot = Snapshot.of(keras.Model(inputs, x))
    assert not snapshot.values
    assert len(snapshot.restore().get_config()["layers"][-1]["inbound_nodes"]) == 1


def test_a_copy_belongs_to_the_strategy_in_whose_scope_it_is_made():
    model = keras.Sequential([keras.Input((3,)), layers.Dense(2)])
    model.compile("adam", "mse")
    snapshot, strategy = Snapshot.of(model), tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        copy = snapshot.restore()
        copy.optimizer.build(copy.trainable_weights)
    assert copy.distribute_strategy is strategy
    assert all(len(variable.value.values) == 2 for variable in (*copy.weights, *copy.optimizer.variables))


def test_what_cannot_be_copied_is_named():
    layer = layers.Dense(2, name="locked")
    layer.lock = threading.Lock()
    with pytest.raises(InputError, match=r"'locked' holds something that can't be copied.*lock"):
        Snapshot.of(keras.Sequential([layer]))
