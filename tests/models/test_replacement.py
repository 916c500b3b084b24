import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import nlrelu_tf as nl
from nlrelu_tf.models.inspection import all_layers

RANDOM = np.random.default_rng(0)


def plain_relus(model):
    return [
        layer.name
        for layer in all_layers(model)
        if getattr(layer, "activation", None) is keras.activations.relu
        or (isinstance(layer, layers.ReLU) and layer.max_value is None and not layer.negative_slope)
    ]


class Scaled(layers.Layer):
    def __init__(self, activation, **kwargs):
        super().__init__(**kwargs)
        self.activation = keras.activations.get(activation)

    def call(self, x):
        return 2 * self.activation(x)

    def get_config(self):
        return {**super().get_config(), "activation": keras.activations.serialize(self.activation)}


def tangle(inline, layer, operation):
    """A model with a ReLU of every form, two inputs and two outputs."""
    shared = layers.Dense(4, activation=inline(), name="shared")
    inner = keras.Sequential([keras.Input((4,)), shared, layers.Dense(4), layer()], name="inner")
    flat, steps = keras.Input((4,)), keras.Input((3, 4))
    a = operation(layers.Dense(4)(inner(shared(flat))))
    b = layers.TimeDistributed(layers.Dense(4, activation=inline()))(steps)
    b = layers.Bidirectional(layers.SimpleRNN(2, activation=inline()))(b)
    joined = Scaled(inline())(layers.Lambda(lambda x: x + 0.1)(layers.Add()([a, b])))
    kept = layers.ReLU(6.0, name="six")(layers.LeakyReLU(name="leak")(joined))
    return keras.Model([flat, steps], [layers.Dense(2)(kept), layers.Dense(1, activation="relu", name="price")(joined)])


def test_matches_a_hand_built_twin_and_leaves_the_original(capsys):
    model = tangle(lambda: "relu", lambda: layers.Activation("relu"), keras.ops.relu)
    twin = tangle(lambda: nl.NLReLU(0.7), lambda: nl.NLReLU(0.7), nl.NLReLU(0.7))
    model.set_weights([RANDOM.normal(0.2, 0.5, weight.shape) for weight in model.weights])
    twin.set_weights(model.get_weights())
    x = [RANDOM.normal(size=(5, 4)), RANDOM.normal(size=(5, 3, 4))]
    before = model(x)

    new = nl.replace_activations(model, beta=0.7)

    for got, expected, old, still in zip(new(x), twin(x), before, model(x), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6)
        np.testing.assert_array_equal(old, still)
    assert not np.allclose(new(x)[0], before[0])
    assert new.get_layer("shared") is new.get_layer("inner").get_layer("shared")
    assert not {id(weight) for weight in new.weights} & {id(weight) for weight in model.weights}
    told = capsys.readouterr().err
    assert all(part in told for part in ["(capped): six", "(leaky): leak", "(an output's activation): price"])


@pytest.mark.parametrize(
    "build",
    [
        lambda **options: keras.applications.ResNet50V2(**options),
        lambda **options: keras.applications.VGG16(**options),
        lambda **options: keras.applications.MobileNetV3Small(**options),
        lambda **options: keras.applications.Xception(**{**options, "input_shape": (71, 71, 3)}),
    ],
    ids=["resnet", "vgg", "mobilenet", "xception"],
)
def test_keras_applications(build):
    model = build(weights=None, input_shape=(32, 32, 3), include_top=False, pooling="avg")
    x = 255 * RANDOM.random((2, *model.input_shape[1:]))
    np.testing.assert_array_equal(nl.replace_activations(model, "relu")(x), model(x))
    new = nl.replace_activations(model)
    assert plain_relus(model)
    assert not plain_relus(new)
    new.save("new.keras")
    np.testing.assert_array_equal(keras.saving.load_model("new.keras")(x), new(x))


def test_tensorflows_own_functions_as_activations():
    hidden = [layers.Dense(3, activation=tf.nn.relu), layers.Dense(3, activation=tf.nn.gelu)]
    new = nl.replace_activations(keras.Sequential([keras.Input((3,)), *hidden, layers.Dense(2)]))
    assert (type(new.layers[0].activation), new.layers[1].activation) == (nl.NLReLU, tf.nn.gelu)


def three_layers():
    hidden = [layers.Dense(3, activation="relu", name="a"), layers.Dense(3), layers.ReLU(name="b")]
    return keras.Sequential([keras.Input((3,)), *hidden, layers.Dense(2)])


@pytest.mark.parametrize("where", [lambda layer: isinstance(layer, layers.ReLU), ["b"], "b"])
def test_where_selects_by_layer(where):
    assert plain_relus(nl.replace_activations(three_layers(), where=where)) == ["a"]


@pytest.mark.parametrize("activation", ["prelu", "nlrelu-trainable", nl.NLReLU(trainable_beta=True, per_channel=True)])
def test_new_weights_exist_at_once_and_are_saved(activation):
    new = nl.replace_activations(three_layers(), activation)
    assert len(new.trainable_weights) == 8
    new.set_weights([weight + 0.5 for weight in new.get_weights()])
    new.save("new.keras")
    x = RANDOM.normal(size=(4, 3))
    np.testing.assert_array_equal(keras.saving.load_model("new.keras")(x), new(x))


def test_adapted_and_frozen_layers_stay_so():
    normalization, x = layers.Normalization(), RANDOM.normal(5, 3, (20, 3))
    normalization.adapt(x)
    base = three_layers()
    base.trainable = False
    base.get_layer("a").trainable = True
    model = keras.Sequential([keras.Input((3,)), normalization, base, layers.Dense(2)])
    new = nl.replace_activations(model, "relu")
    np.testing.assert_array_equal(new(x), model(x))
    assert [weight.trainable for weight in new.weights] == [weight.trainable for weight in model.weights]


class Subclassed(keras.Model):
    def call(self, x):
        return keras.ops.relu(x)


class Block(layers.Layer):
    def build(self, shape):
        self.dense = layers.Dense(3, activation="relu")
        self.dense.build(shape)

    def call(self, x):
        return self.dense(x)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (Subclassed, "subclassed"),
        (
            lambda: keras.Sequential([keras.Input((2,)), layers.Lambda(lambda x: keras.ops.relu(x))]),
            "fixed in a custom",
        ),
        (lambda: keras.Sequential([layers.Dense(2, activation="relu")]), "no input shape"),
        (lambda: keras.Sequential([keras.Input((2,)), layers.ReLU(6.0), layers.Dense(2)]), "no plain ReLU.*capped"),
        (lambda: keras.Sequential([keras.Input((2,)), Block(), layers.Dense(2)]), "fixed in a custom layer's code"),
    ],
)
def test_what_cannot_be_replaced_is_a_clear_error(build, cause):
    with pytest.raises(ValueError, match=cause):
        nl.replace_activations(build())
