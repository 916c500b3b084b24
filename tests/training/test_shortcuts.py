from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from keras import layers

import nlrelu_tf as nl
from nlrelu_tf.models.inspection import overriding
from nlrelu_tf.networks.response_normalization import LocalResponseNormalization
from nlrelu_tf.training.cpu import product_convolution as products
from nlrelu_tf.training.cpu.shortcuts import Shortcuts
from nlrelu_tf.training.cpu.transforms import plane_transforms
from nlrelu_tf.training.cpu.windows import Axis, max_pool

RANDOM = np.random.default_rng(0)
sizes, paddings = st.integers(1, 15), st.sampled_from(["same", "valid"])


def with_gradients(function, *tensors):
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        y = function(*tensors)
    return y, *tape.gradient(y, tensors, tf.constant(np.random.default_rng(1).normal(size=y.shape), y.dtype))


def spatial_first(function):
    return lambda x, *rest: tf.transpose(function(tf.transpose(x, [1, 2, 0, 3]), *rest), [2, 0, 1, 3])


def assert_close(got, expected, tolerance):
    for left, right in zip(got, expected, strict=True):
        assert np.abs(left - right).max() <= tolerance * max(np.abs(right).max(), 1e-2)


@settings(max_examples=60)
@given(
    sizes, sizes, st.integers(1, 5), st.integers(1, 5), st.sampled_from([1, 1, 2, 3]), paddings, st.sampled_from([1, 8])
)
def test_every_way_to_convolve_matches_tensorflows(height, width, tall, wide, stride, padding, channels):
    rows, columns = Axis(height, tall, stride, padding), Axis(width, wide, stride, padding)
    assume(rows.outputs > 0 and columns.outputs > 0)
    x, kernel = (
        tf.constant(RANDOM.normal(size=s), tf.float32)
        for s in [(2, height, width, channels), (tall, wide, channels, 3)]
    )
    expected = with_gradients(lambda x, k: tf.nn.conv2d(x, k, stride, padding.upper()), x, kernel)
    ways = [lambda x, k: products._by_patches(rows, columns, x, k)]
    ways += [partial(products._by_transform, transform) for transform in plane_transforms(rows, columns)]
    for way in ways:
        assert_close(with_gradients(spatial_first(way), x, kernel), expected, 5e-5)


@settings(max_examples=8)
@given(sizes, sizes, st.integers(2, 3), st.integers(1, 3), paddings)
def test_pooling_matches_tensorflows_even_on_ties(height, width, window, stride, padding):
    rows, columns = Axis(height, window, stride, padding), Axis(width, window, stride, padding)
    assume(rows.outputs > 0 and columns.outputs > 0)
    x = tf.constant(RANDOM.integers(-3, 0, (2, height, width, 2)), tf.float32)
    with tf.device("CPU:0"):
        expected = with_gradients(lambda x: tf.nn.max_pool2d(x, window, stride, padding.upper()), x)
    ours = tf.function(
        lambda x: with_gradients(spatial_first(lambda x: max_pool(x, rows, columns)), x),
        jit_compile=True,
        autograph=False,
    )
    assert_close(ours(x), expected, 1e-6)


def every_shortcut():
    """Rising and other activations before pools, a branch that needs the unpooled map, and each swapped layer."""
    x = inputs = keras.Input((13, 12, 3))
    x = layers.MaxPooling2D(3, 2, "same")(layers.Conv2D(32, 5, padding="same", activation=nl.nlrelu)(x))
    x = LocalResponseNormalization(alpha=0.05)(x)
    branch = nl.NLReLU(0.7, trainable_beta=True, per_channel=True)(layers.Conv2D(32, 3, padding="same")(x))
    x = layers.Add()([x, layers.BatchNormalization()(branch)])
    pooled = [layers.MaxPooling2D(padding="same")(y) for y in (branch, layers.Conv2D(32, 1, activation="swish")(x))]
    x = layers.Conv2D(32, 3, strides=2, padding="same", use_bias=False)(layers.Add()(pooled))
    x = layers.MaxPooling2D()(layers.PReLU(keras.initializers.Constant(-0.5))(x))
    return keras.Model(inputs, layers.Flatten()(layers.Conv2D(8, 3, padding="same", activation=nl.NLReLU(1.2))(x)))


@pytest.mark.parametrize("fused", [True, False])
def test_a_model_gives_the_same_outputs_and_gradients_with_shortcuts(fused):
    model = every_shortcut()
    model.set_weights([weight + RANDOM.normal(0, 0.05, weight.shape) for weight in model.get_weights()])
    x, weights = tf.constant(RANDOM.normal(size=(6, 13, 12, 3)), tf.float32), [v.value for v in model.trainable_weights]

    def run(x):
        return with_gradients(lambda x, *_: model(x, training=True), x, *weights)

    expected = run(x)
    with overriding("call", Shortcuts(model, fused).calls):
        assert_close(tf.function(run, jit_compile=fused)(x), expected, 1e-4)
    assert not any("call" in vars(layer) for layer in model.layers)


def test_fused_dropout_keeps_the_rate_and_the_mean_and_changes_its_mask():
    model = keras.Sequential([keras.Input((1000,)), layers.Dropout(0.25)])
    with overriding("call", Shortcuts(model, fused=True).calls):
        drop = tf.function(lambda: model(tf.ones((100, 1000)), training=True), jit_compile=True)
        first, second = drop().numpy(), drop().numpy()
        np.testing.assert_array_equal(model(tf.ones((1, 1000))), 1)
    assert (first.mean(), np.mean(first == 0), np.mean((first == 0) & (second == 0))) == pytest.approx(
        (1, 0.25, 1 / 16), abs=0.01
    )


def test_large_maps_are_left_to_tensorflow():
    small, large = Axis(32, 3, 1, "same"), Axis(224, 3, 1, "same")
    assert products.plan_convolution(small, small, 100, 64, 64).relative_cost < 1
    assert products.plan_convolution(large, large, 100, 64, 64) is None
