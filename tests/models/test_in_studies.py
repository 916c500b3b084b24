"""Users' models, through `compare`."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

import nlrelu_tf as nl
from nlrelu_tf.models.inspection import all_layers


@pytest.fixture
def compare(here, no_report):
    return lambda *arguments, **options: nl.compare(*arguments, **{"seeds": 1, "steps": 5, **here, **options})


def accuracy(study):
    return study.runs.groupby("variant")["test_accuracy"].mean()


@pytest.fixture(scope="module")
def pretrained(digits):
    keras.utils.set_random_seed(0)
    hidden = [layers.Rescaling(1 / 16), layers.Flatten(), layers.Dense(48, "relu"), layers.Dense(48, "relu")]
    backbone = keras.Sequential([keras.Input(digits.input_shape), *hidden], name="backbone")
    model = keras.Sequential([keras.Input(digits.input_shape), backbone, layers.Dense(10, "softmax")])
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    model.fit(digits.x, digits.y, batch_size=256, epochs=12, verbose=0)
    return model


def test_a_trained_model_asks_and_then_keeps_what_it_learned(pretrained, digits, compare):
    own = np.mean(np.argmax(pretrained(digits.x_test), 1) == digits.y_test)
    with pytest.raises(nl.InputError, match='weights="keep"'):
        compare(pretrained, digits, learning_rate=1e-5)
    kept = compare(pretrained, digits, ["relu"], learning_rate=1e-5, weights="keep")
    assert own > 0.85
    assert accuracy(kept)["relu"] == pytest.approx(own, abs=0.01)


@pytest.mark.slow
def test_a_frozen_backbone_is_untouched(pretrained, digits, compare):
    pretrained.layers[0].save("backbone.keras")
    backbone = keras.saving.load_model("backbone.keras")
    backbone.trainable = False
    model = keras.Sequential([keras.Input(digits.input_shape), backbone, layers.Dense(32, "relu"), layers.Dense(10)])

    study = compare(model, digits, ["nlrelu"], steps=150, learning_rate=0.01, save="best.keras")

    assert accuracy(study).min() > 0.88
    assert abs(accuracy(study).diff().iloc[-1]) < 0.03
    saved = next(layer for layer in all_layers(keras.saving.load_model("best.keras")) if layer.name == "backbone")
    np.testing.assert_array_equal(saved(digits.x_test), backbone(digits.x_test))


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.hidden = [layers.Flatten(), layers.Dense(8, "swish"), layers.Dropout(0.1)]
        self.gain, self.head = keras.Variable(np.ones(8, "float32")), layers.Dense(3)

    def call(self, x):
        for layer in self.hidden:
            x = layer(x)
        return self.head(self.gain * x)


def test_a_subclassed_model_is_studied_and_saved_with_its_new_activation(blobs, here, no_report):
    model = Subclassed()
    study = nl.train(model, blobs, "nlrelu-trainable", steps=30, learning_rate=0.02, save="best.keras", **here)
    saved = keras.saving.load_model("best.keras")
    logits = saved(blobs.x_test)
    loss = np.mean(keras.losses.sparse_categorical_crossentropy(blobs.y_test, logits, from_logits=True))
    assert loss == pytest.approx(study.runs["test_loss"][0], rel=1e-4)
    assert any(isinstance(layer, nl.NLReLU) for layer in all_layers(saved))
    assert not model.built


class Gate(layers.Layer):
    openness = 1.0

    def call(self, x):
        return self.openness * x


@pytest.mark.slow
def test_the_live_model_is_studied_with_its_lambdas_and_later_attributes(blobs, compare):
    gate = Gate()
    hidden = [layers.Flatten(), layers.Dense(8, lambda x: ops.relu(x)), layers.Dense(8, lambda x: 2 * x), gate]
    model = keras.Sequential([keras.Input((8, 8, 1)), *hidden, layers.Dense(3)])
    options = {"activations": [layers.ReLU()], "steps": 30, "learning_rate": 0.02}
    assert accuracy(compare(model, blobs, **options)).to_dict() == {"relu": pytest.approx(1, abs=0.1)}
    gate.openness = 0.0
    assert accuracy(compare(model, blobs, **options))["relu"] < 0.4


@pytest.mark.slow
def test_a_changed_rival_is_trained_again_and_the_earlier_report_is_kept(blobs, here):
    def run(slope):
        Path("rival.py").write_text(f"import keras\ndef f(x): return keras.ops.maximum(x, {slope} * x)")
        options = {"baseline": "mine=rival.py:f", "seeds": 1, "steps": 3, "learning_rate": 0.01, "out": "study"}
        return nl.compare("mlp", blobs, ["mine=rival.py:f"], **options, **here).runs

    first, second = run(0.1), run(0.5)
    assert list(first["variant"]) == list(second["variant"]) == ["mine"]
    assert first["test_loss"][0] != second["test_loss"][0]
    assert list(Path("study/earlier").rglob("report.html"))


class Variational(keras.Model):
    """As Keras's example writes it: two steps, a metric of its own, and no `call`."""

    def __init__(self):
        super().__init__()
        self.encoder = keras.Sequential(
            [keras.Input((8, 8, 1)), layers.Flatten(), layers.Dense(4, "gelu"), layers.Dense(2)]
        )
        self.decoder = keras.Sequential([keras.Input((2,)), layers.Dense(4, "gelu"), layers.Dense(64, "relu")])
        self.noise, self.tracker = keras.random.SeedGenerator(1), keras.metrics.Mean("loss")

    def error(self, x):
        code = self.encoder(x)
        code += 0.1 * keras.random.normal(ops.shape(code), seed=self.noise)
        return ops.mean(ops.square(self.decoder(code) - ops.reshape(x, (-1, 64))))

    def train_step(self, x):
        with tf.GradientTape() as tape:
            loss = self.error(x)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        self.tracker.update_state(loss)
        return {"loss": self.tracker.result()}

    def test_step(self, x):
        self.tracker.update_state(self.error(x))
        return {"loss": self.tracker.result()}


def test_a_model_with_only_its_own_steps(blobs, compare):
    model = Variational()
    model.compile(keras.optimizers.SGD(0.5))
    runs = compare(model, nl.Dataset.from_arrays(blobs.x, None)).runs
    assert list(runs["variant"]) == ["gelu", "nlrelu"]
    assert runs["test_loss"].nunique() == 2
    assert runs["test_loss"].between(0, 1).all()
