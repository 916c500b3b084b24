import os
import subprocess
import sys

import pytest

FIRST_MODEL = """
model = keras.Sequential([
    keras.Input((5, 5, 2)),
    layers.Conv2D(6, 2, activation=nl.nlrelu),
    LocalResponseNormalization(radius=1, alpha=0.5),
    ChannelPReLU(),
    layers.Flatten(),
    layers.Dense(5, activation=nl.NLReLU(0.7, trainable_beta=True)),
    layers.Dense(5, activation=nl.NLReLU(0.7, trainable_beta=True, per_channel=True)),
    layers.Dense(5),
    nl.NLReLU(1.1, trainable_beta=True, per_channel=True),
])
"""
SAVED_MODEL = """
# Keras can't load an optimiser saved on PyTorch without PyTorch.
model = keras.saving.load_model("model.keras", compile=False)
np.testing.assert_allclose(model.predict(x, verbose=0), np.load("saved.npy"), atol=1e-5)
"""
# Each backend takes the step that the one before took after saving, and then one more.
SCRIPT = """
import keras, numpy as np, nlrelu_tf as nl
from keras import layers
from nlrelu_tf.activations.prelu import ChannelPReLU
from nlrelu_tf.networks.response_normalization import LocalResponseNormalization
keras.utils.set_random_seed(0)
x = np.random.default_rng(0).normal(size=(8, 5, 5, 2)).astype("float32")
{get_model}
model.compile(keras.optimizers.SGD(0.1), "mse")
def step():
    model.train_on_batch(x, np.ones((8, 5), "float32"))
    return model.predict(x, verbose=0)
outputs = step()
if {compare}:
    np.testing.assert_allclose(outputs, np.load("stepped.npy"), atol=1e-5)
assert all(np.any(weight.numpy()) for weight in model.weights if weight.name == "log_gain")
model.save("model.keras")
np.save("saved.npy", outputs)
np.save("stepped.npy", step())
"""


@pytest.mark.skipif("NLRELU_BACKENDS_PYTHON" not in os.environ, reason="`make test-backends` runs this")
def test_a_file_predicts_and_trains_alike_on_each_backend_in_turn(tmp_path):
    for turn, backend in enumerate(["tensorflow", "jax", "torch", "tensorflow"]):
        python = sys.executable if backend == "tensorflow" else os.environ["NLRELU_BACKENDS_PYTHON"]
        script = SCRIPT.format(get_model=SAVED_MODEL if turn else FIRST_MODEL, compare=turn > 0)
        subprocess.run([python, "-c", script], env={**os.environ, "KERAS_BACKEND": backend}, cwd=tmp_path, check=True)
