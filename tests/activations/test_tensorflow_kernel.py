import keras
import numpy as np
import pytest
import tensorflow as tf

import nlrelu_tf as nl
from nlrelu_tf.activations import tensorflow_kernel
from nlrelu_tf.activations.prelu import ChannelPReLU

VALUES = np.random.default_rng(0).normal(size=(5, 2)).astype("float32")
ROWS = tf.RaggedTensor.from_row_lengths


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: nl.nlrelu,
        lambda: nl.NLReLU(0.7),
        lambda: nl.NLReLU(0.7, trainable_beta=True, dtype="mixed_float16"),
        lambda: nl.NLReLU(0.7, trainable_beta=True, per_channel=True),
        ChannelPReLU,
    ],
)
def test_a_ragged_tensor_gives_a_ragged_result_and_the_same_gradients(make, wrap):
    activation, values = make(), tf.constant(VALUES)

    def run(arrange):
        with tf.GradientTape() as tape:
            tape.watch(values)
            y = activation(arrange(values))
        weights = getattr(activation, "trainable_weights", [])
        return y, tape.gradient(getattr(y, "flat_values", y), [values, *weights])

    ragged, ragged_gradients = wrap(run)(lambda values: ROWS(values, [3, 0, 2]))
    dense, dense_gradients = run(lambda values: values)
    assert list(ragged.row_lengths()) == [3, 0, 2]
    for left, right in zip([ragged.flat_values, *ragged_gradients], [dense, *dense_gradients], strict=True):
        np.testing.assert_allclose(left, right, rtol=1e-6)


def test_a_ragged_tensor_takes_a_beta_for_each_row_and_passes_through_a_model():
    x = tf.ragged.constant([[1, -1], [2]])
    np.testing.assert_allclose(nl.nlrelu(x, np.array([[1.0], [3.0]])).flat_values, np.log([2, 1, 7]), rtol=1e-6)
    model = keras.Sequential([keras.Input((None,), ragged=True), nl.NLReLU()])
    np.testing.assert_allclose(model(tf.cast(x, "float32")).flat_values, np.log([2, 1, 3]), rtol=1e-6)


def asks_for_xla(device=""):
    def forward_and_backward(x):
        with tf.device(device):
            return tf.gradients(nl.nlrelu(x * 2), x)

    graph = tf.function(forward_and_backward).get_concrete_function(tf.TensorSpec([None, 4096])).graph
    return any("_XlaCompile" in operation.node_def.attr for operation in graph.get_operations())


@pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="Needs a machine with only CPUs")
def test_xla_is_forced_only_where_there_is_no_accelerator(monkeypatch):
    assert asks_for_xla()
    assert not asks_for_xla("GPU:0")
    devices = [*tf.config.list_logical_devices(), tf.config.LogicalDevice("/device:GPU:0", "GPU")]
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda: devices)
    monkeypatch.setattr(tensorflow_kernel, "_compiled", pytest.fail)
    assert not asks_for_xla()
    np.testing.assert_allclose(nl.nlrelu(tf.ones(1 << 20))[0], np.log(2), rtol=1e-6)
