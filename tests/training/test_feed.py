import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers
from sklearn.datasets import load_wine

import nlrelu_tf as nl
from nlrelu_tf.training.feed import Feed
from nlrelu_tf.training.forward import ForwardPass

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 8, 8, 3), np.uint8)


def dataset(x):
    return nl.Dataset.from_arrays(x, np.arange(len(x)) % 2)


def feed_of(x, *steps, scale=None):
    data = dataset(x)
    model = keras.Sequential([keras.Input(x.shape[1:]), *steps, layers.Dense(3, "relu"), layers.Dense(2)])
    feed = Feed.for_model(model, "model", data)
    return feed.scaled_for_model(data, scale, ForwardPass.on(model, feed, data).does_arithmetic)


@pytest.mark.parametrize(
    ("x", "low", "high"),
    [(PIXELS, 1, 1), (PIXELS / 64 - 2, 2, 2), (PIXELS[:, 0, 0] * 1000.0, 1.5, 2.5), (PIXELS * 9.0, 1.5, 2)],
    ids=["bytes", "standardised", "features", "deep pixels"],
)
def test_the_papers_networks_get_values_of_about_one_and_a_saved_model_does_the_same(x, low, high):
    data = dataset(x)
    feed = Feed.for_catalogue(data)
    assert low - 0.02 < np.abs(feed(data.x)).max() < high + 0.02
    identity = keras.Sequential([keras.Input(feed.input_shape), layers.Identity()])
    np.testing.assert_allclose(feed.attach(identity, data)(data.x), feed(data.x), atol=1e-6)


def adapted():
    layer = layers.Normalization()
    layer.adapt(PIXELS)
    return layer


@pytest.mark.parametrize(
    ("first", "scale"),
    [
        (lambda: layers.Rescaling(1 / 255), 1),
        (lambda: layers.Lambda(lambda x: x / 127.5 - 1), 1),
        (lambda: layers.Lambda(keras.applications.resnet50.preprocess_input), 1),
        (adapted, 1),
        (lambda: layers.Lambda(tf.function(lambda x: x / 255, autograph=False)), 1),
        (lambda: layers.Lambda(lambda x: x[:, ::-1]), 1 / 255),
        (layers.RandomFlip, 1 / 255),
        (lambda: layers.Resizing(4, 4), 1 / 255),
        (layers.Flatten, 1 / 255),
    ],
)
def test_pixels_are_scaled_unless_the_model_does_arithmetic_on_them(first, scale):
    assert feed_of(PIXELS, first()).scale == scale


@pytest.mark.parametrize("x", [load_wine().data[..., None], PIXELS[:, :, 0, 0] % 6], ids=["wine", "small bytes"])
def test_other_values_reach_a_users_model_as_given(x):
    np.testing.assert_array_equal(feed_of(x)(x), x.astype("float32"))


def test_a_step_of_the_users_own_gets_pixels_as_given():
    class Own(keras.Model):
        def train_step(self, data):
            return super().train_step((data[0] / 255, data[1]))

    inputs = keras.Input((8, 8, 3))
    assert ForwardPass(Own(inputs, layers.Dense(2)(inputs)), PIXELS).does_arithmetic()


def test_a_model_of_the_wrong_width_is_told_the_tables_features():
    table = pd.DataFrame({"size": np.linspace(0, 1, 30), "town": list("abc") * 10, "sold": [0, 1] * 15})
    model = keras.Sequential([keras.Input((2,)), layers.Dense(2)])
    with pytest.raises(nl.InputError, match=r"features are: size, town.*a"):
        Feed.for_model(model, "model", nl.load_dataset(table, target="sold"))


def test_a_stated_scale_is_obeyed():
    assert [feed_of(PIXELS, scale=scale).scale for scale in (1, 0.5)] == [1, 0.5]
    assert np.std(feed_of(PIXELS, scale="standardize")(PIXELS)) == pytest.approx(1, abs=0.02)


def test_an_index_out_of_range_is_refused_as_fit_would(plan):
    model = keras.Sequential([keras.Input((3,)), layers.Embedding(255, 2), layers.Flatten(), layers.Dense(2, "relu")])
    tokens = PIXELS[:, 0, 0].astype(int)
    tokens[17, 1] = 300
    with pytest.raises(nl.InputError, match=r"300 is not in \[0, 255\)"):
        plan(keras.Sequential([*model._layers, layers.Dense(2)]), dataset(tokens))
