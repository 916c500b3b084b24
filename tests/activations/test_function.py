import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import nlrelu_tf as nl

MODES = {"eager": lambda f: f, "graph": tf.function, "xla": lambda f: tf.function(f, jit_compile=True)}
every_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


def derivatives(x, beta):
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = nl.nlrelu(x, beta)
        slope = inner.gradient(y, x)
    return y, slope, outer.gradient(slope, x)


@every_mode
@pytest.mark.parametrize("size", [2_000, 300_000], ids=["small", "fused"])
@pytest.mark.parametrize("beta", [0.6, 1.0, 1.2])
def test_float32_is_within_4_ulp(mode, size, beta):
    x = np.concatenate([np.logspace(-30, 30, size), np.logspace(-8, 1, size)]).astype(np.float32)
    exact = np.log1p(beta * x.astype(np.float64))
    function = mode(lambda x: nl.nlrelu(x, beta))
    assert np.max(np.abs(function(tf.constant(x)).numpy() - exact) / np.spacing(exact.astype(np.float32))) <= 4


@every_mode
@pytest.mark.parametrize(
    ("dtype", "low", "tolerance"), [("float64", -200, 1e-15), ("float16", -3, 1e-3), ("bfloat16", -30, 8e-3)]
)
def test_other_types_keep_their_type_and_accuracy(mode, dtype, low, tolerance):
    x = tf.cast(np.logspace(low, 4, 500), dtype)
    y = mode(lambda x: nl.nlrelu(x, 1.2))(x)
    assert y.dtype == dtype
    np.testing.assert_allclose(y.numpy().astype(float), np.log1p(1.2 * x.numpy().astype(float)), rtol=tolerance)


@every_mode
@pytest.mark.parametrize("beta", [0.7, np.array(0.7)], ids=["fixed", "tensor"])
def test_float64_has_float64_derivatives(mode, beta):
    _, slope, curvature = mode(lambda x: derivatives(x, beta))(tf.constant([-1, 0, 2], tf.float64))
    expected = np.array([0, 0.7, 0.7 / 2.4])
    np.testing.assert_allclose([slope, curvature], [expected, -(expected**2)], rtol=1e-14)


def test_largest_float16_stays_finite():
    assert float(nl.nlrelu(tf.constant(65504, tf.float16), 1.2)) == pytest.approx(np.log1p(1.2 * 65504), rel=1e-3)


@every_mode
@pytest.mark.parametrize("repeats", [1, 70_000], ids=["small", "fused"])
def test_derivatives_follow_the_paper(mode, repeats):
    x = np.tile(np.float32([-3e38, -1 / 0.7, -1, -1e-30, 0, 1e-3, 2, 1e10]), repeats)
    _, slope, curvature = mode(lambda x: derivatives(x, 0.7))(tf.constant(x))
    expected = np.where(x >= 0, 0.7 / (0.7 * np.maximum(x, 0) + 1), 0)
    np.testing.assert_allclose(slope, expected, rtol=1e-6)
    np.testing.assert_allclose(curvature, -(expected**2), rtol=1e-5)


@every_mode
def test_nan_and_infinity(mode):
    y = mode(nl.nlrelu)(tf.constant([np.nan, np.inf, -np.inf] * 20))
    np.testing.assert_array_equal(y, [np.nan, np.inf, 0] * 20)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False, width=32), min_size=1), st.floats(0.01, 100))
def test_finite_input_never_gives_nan_and_order_is_kept(values, beta):
    y, slope, _ = derivatives(tf.constant(sorted(values), tf.float32), beta)
    assert not np.isnan([y, slope]).any()
    assert (y[1:].numpy() >= y[:-1].numpy()).all()
    assert 0 <= np.min(slope) <= np.max(slope) <= np.float32(beta)


@pytest.mark.parametrize("shape", [(), (3,), (2, 1)])
def test_a_tensor_beta_gets_its_gradient(shape):
    x = tf.constant([[0.5, -1.0, 2.0], [3.0, 0.1, -0.2]], tf.float64)
    exact, numerical = tf.test.compute_gradient(nl.nlrelu, [x, tf.fill(shape, np.float64(0.8))])
    for left, right in zip(exact, numerical, strict=True):
        np.testing.assert_allclose(left, right, atol=1e-5)


def test_takes_lists_integers_scalars_symbols_and_unknown_shapes():
    np.testing.assert_allclose(nl.nlrelu([[-1, 3]]), [[0, np.log(4)]])
    assert float(nl.nlrelu(1.0, 2)) == pytest.approx(np.log(3))
    unknown = tf.function(nl.nlrelu, input_signature=[tf.TensorSpec(None)])
    assert unknown(tf.ones((2, 0, 3, 1, 2))).shape == (2, 0, 3, 1, 2)
    inputs = keras.Input((None, 2))
    np.testing.assert_allclose(keras.Model(inputs, nl.nlrelu(inputs, 0.5))(np.full((1, 3, 2), 2.0)), np.log(2))


@pytest.mark.parametrize("beta", [0, -1, np.nan, np.inf, "1", None, True, np.array([1.0, -1.0])])
def test_bad_beta_is_refused(beta):
    with pytest.raises(ValueError, match="beta must be a finite number above 0"):
        nl.nlrelu([1.0, 2.0], beta)
    with pytest.raises(ValueError, match="beta must be a finite number above 0"):
        nl.NLReLU(beta)
