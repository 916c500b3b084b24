from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

import nlrelu_tf as nl
from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.models.loading import load_model
from nlrelu_tf.models.size import Size
from nlrelu_tf.models.user import UserNetwork

X = np.random.default_rng(0).normal(size=(16, 4)).astype("float32")
NLRELU = Activation.parse("nlrelu")


def stack(*hidden):
    return keras.Sequential([keras.Input((4,)), *hidden, layers.Dense(4, name="head")])


def trained(model, rate=1e-5):
    """One small step, which leaves every kernel looking much as it was drawn."""
    with tf.GradientTape() as tape:
        loss = ops.mean(ops.square(model(X, training=True) - X))
    for weight, gradient in zip(model.trainable_weights, tape.gradient(loss, model.trainable_weights), strict=True):
        weight.assign_sub(rate * np.sign(tf.convert_to_tensor(gradient)))
    return model


def reloaded(model):
    model.save("model.keras")
    return load_model("model.keras")


def redrawn(model, **options):
    """The weights that differ between seeds. All others must be the model's own, unless they are reset."""
    network = UserNetwork.of(model, **options)
    seeded = network.build(NLRELU, 0)
    first = seeded.model.get_weights()
    seeded.reseed(1)
    names = []
    for own, one, other in zip(model.weights, first, seeded.model.get_weights(), strict=True):
        if not np.array_equal(one, other):
            names.append("/".join(own.path.split("/")[-2:]))
        elif options.get("weights") != "reset":
            np.testing.assert_array_equal(one, own)
    return names


def numpy_normal(shape, dtype=None):
    return np.random.normal(size=shape).astype(dtype)


class Own(layers.Layer):
    """Makes weights in each way that Keras allows, and has no config."""

    def __init__(self, settings):
        super().__init__(name="own")
        self.settings = settings
        self.early = self.add_weight(name="early", shape=(settings.size,), initializer="random_normal")

    def build(self, shape):
        self.array = keras.Variable(np.random.normal(size=4).astype("float32"), name="array")
        self.drawn = self.add_weight(name="drawn", shape=(4,), initializer=lambda shape, dtype: tf.random.normal(shape))
        self.table = keras.Variable(np.arange(4, dtype="float32"), trainable=False, name="table")

    def call(self, x):
        return x * self.array + self.early + self.drawn + self.table


def test_a_seed_gives_every_activation_the_same_weights_and_dropout():
    fixed = layers.Dense(4, kernel_initializer=keras.initializers.HeNormal(seed=1), name="fixed")
    custom = layers.Dense(4, "relu", kernel_initializer=numpy_normal, name="custom")
    network = UserNetwork.of(stack(fixed, layers.PReLU(), layers.Dropout(0.5, seed=3), custom, Own(np.ones(4))))

    def state(activation, seed, first_seed=None):
        seeded = network.build(Activation.parse(activation), seed if first_seed is None else first_seed)
        if first_seed is not None:
            seeded.model(X, training=True)
            seeded.reseed(seed)
        names = ("kernel", "seed_generator_state", "early", "array", "drawn")
        return [variable.numpy() for variable in seeded.model.variables if variable.name in names]

    expected = state("original", 3)
    for same in (state("relu", 3), state(layers.PReLU("random_normal"), 3), state("nlrelu-trainable", 3, first_seed=9)):
        np.testing.assert_equal(same, expected)
    assert [np.array_equal(*pair) for pair in zip(state("relu", 4), expected, strict=True)] == [False] * 7


def many_kinds():
    inputs = keras.Input((4,))
    x = layers.Embedding(9, 4)(ops.cast(inputs > 0, "int32"))
    x = layers.BatchNormalization()(layers.SeparableConv1D(4, 1, use_bias=False)(x))
    x = layers.MultiHeadAttention(2, 2)(x, layers.SpectralNormalization(layers.Dense(4, "gelu"))(x))
    return keras.Model(inputs, layers.Dense(4, use_bias=False)(layers.LSTM(4)(x)))


def test_an_untrained_model_needs_no_option_live_or_from_a_file():
    model = many_kinds()
    live, loaded = UserNetwork.of(model), UserNetwork.of(reloaded(model))
    assert len(live.fresh) == len(loaded.fresh) == len(model.weights)
    assert live.identity == loaded.identity
    assert not any("weights" in note for note in live.notes)


@pytest.mark.parametrize(
    "build",
    [
        lambda: trained(many_kinds()),
        lambda: reloaded(trained(stack(layers.Dense(4, "relu")))),
        lambda: trained(keras.Sequential([layers.Dense(400, "relu", False), layers.Dense(4, None, False)]), 0.05),
    ],
    ids=["live", "file", "no biases"],
)
def test_a_model_that_is_trained_throughout_asks(build):
    with pytest.raises(nl.InputError, match=r'(?s)weights="keep" fine-tunes.*weights="reset" draws'):
        UserNetwork.of(build())


def test_keep_and_reset():
    model = trained(stack(layers.Dense(4, "relu", name="a"), layers.BatchNormalization(name="norm")))
    assert redrawn(model, weights="keep") == []
    assert redrawn(model, weights="reset") == ["a/kernel", "head/kernel"]
    norm = UserNetwork.of(model, weights="reset").build(NLRELU, 0).model.get_layer("norm")
    np.testing.assert_array_equal(norm.get_weights(), np.repeat([[1], [0], [0], [1]], 4, axis=1))


@pytest.mark.parametrize("prepare", [lambda model: model, reloaded], ids=["live", "file"])
def test_a_new_head_on_a_trained_backbone_is_all_that_starts_afresh(prepare):
    backbone = trained(keras.Sequential([layers.Dense(4, use_bias=False), layers.BatchNormalization(), layers.ReLU()]))
    assert redrawn(prepare(stack(backbone))) == ["head/kernel"]


def test_pretrained_embeddings_are_kept():
    table = layers.Embedding(20, 4, weights=[np.random.default_rng(0).normal(size=(20, 4))])
    assert redrawn(stack(table, layers.Dense(4, "relu", name="a"))) == ["a/kernel", "head/kernel"]


def test_frozen_parts_keep_their_weights_and_activations():
    normalization = layers.Normalization()
    normalization.adapt(3 * X + 1)
    backbone = keras.Sequential([layers.Dense(4, "relu", name="a"), layers.ReLU(name="b")], name="backbone")
    tuned = [layers.Dense(4, name="tuned"), layers.BatchNormalization(trainable=False), layers.ReLU(name="d")]
    model = stack(normalization, backbone, layers.Dense(4, trainable=False), layers.ReLU(name="c"), *tuned)
    backbone.trainable = False

    network = UserNetwork.of(model)

    assert [site.name for site in network.sites.replaced] == ["d"]
    assert "Left 3 relu (a, b, c): in a frozen part; select it with `where`." in network.notes
    assert redrawn(model) == redrawn(model, weights="reset") == ["tuned/kernel", "head/kernel"]
    np.testing.assert_array_equal(network.build(NLRELU, 0).model.layers[0](X), normalization(X))
    assert [site.name for site in UserNetwork.of(model, where="backbone").sites.replaced] == ["a", "b"]


@pytest.mark.parametrize("weights", [None, "reset"])
@pytest.mark.parametrize("lora", [True, False], ids=["LoRA", "one variable"])
def test_a_frozen_kernel_is_kept_frozen_and_in_the_identity(lora, weights):
    dense = trained(layers.Dense(4, "relu", name="a"))
    if lora:
        dense.enable_lora(2)
    else:
        dense.kernel.trainable = False
    model = stack(dense)
    network = UserNetwork.of(model, weights=weights)
    copy = network.build(NLRELU, 0).model

    np.testing.assert_array_equal(copy.weights[0], model.weights[0])
    assert [weight.trainable for weight in copy.weights] == [weight.trainable for weight in model.weights]
    assert [name.split("/")[-1] for name in redrawn(model, weights=weights)] == ["lora_kernel_a"] * lora + ["kernel"]
    model.weights[0].assign(2 * model.weights[0])
    assert UserNetwork.of(model, weights=weights).identity != network.identity


@pytest.mark.parametrize(
    ("hidden", "label", "is_named"),
    [
        (lambda: [layers.Dense(4, "gelu"), layers.Activation("gelu")], "gelu", True),
        (lambda: [layers.LeakyReLU()], "lrelu:0.3", True),
        (lambda: [layers.Dense(4, ops.gelu)], "gelu", False),
        (lambda: [layers.Dense(4, "gelu"), layers.ReLU()], "original", True),
    ],
)
def test_the_model_as_written_is_named_after_its_activation(hidden, label, is_named):
    model = stack(*hidden())
    network = UserNetwork.of(model)
    assert (network.original.label, network.original == Activation.parse(label)) == (label, is_named)
    copy = network.build(network.original, 0).model
    copy.set_weights(model.get_weights())
    np.testing.assert_array_equal(copy(X), model(X))


def test_a_named_rival_changes_every_site_of_a_mixed_model():
    network = UserNetwork.of(stack(*(layers.Dense(4, "gelu") for _ in range(6)), layers.Dense(4, "relu")))
    gelu, nlrelu = (network.build(Activation.parse(name), 0) for name in ("gelu", "nlrelu"))
    assert [layer.activation for layer in gelu.model.layers[:7]] == [keras.activations.gelu] * 7
    assert [layer.activation for layer in nlrelu.model.layers[:7]] == nlrelu.studied


class Pair(keras.Model):
    """Has its own `compile` and no `call`, as Keras's examples write a GAN."""

    def __init__(self):
        super().__init__()
        self.generator = keras.Sequential(
            [keras.Input((4,)), layers.Dense(4, "relu", name="a"), layers.Dense(4, "relu")]
        )

    def compile(self, own_optimizer):
        super().compile()
        self.own_optimizer = own_optimizer


def test_a_model_without_call_is_copied_with_its_own_compiled_settings():
    model = Pair()
    model.compile(keras.optimizers.SGD(0.5))
    network = UserNetwork.of(model, keras.KerasTensor((None, 4)))
    copy = network.build(NLRELU, 0).model
    assert [site.name for site in network.sites.replaced] == ["a"]
    assert isinstance(copy, Pair)
    assert (copy.own_optimizer is model.own_optimizer, float(copy.own_optimizer.learning_rate)) == (False, 0.5)


class Untracked(layers.Layer):
    def build(self, shape):
        self.gain = tf.Variable(1.0)

    def call(self, x):
        return self.gain * x


def reaching_out():
    dense = layers.Dense(4, "relu")

    class Again(layers.Layer):
        def call(self, x):
            return dense(x)

    return stack(dense, Again())


@pytest.mark.parametrize(
    ("build", "options", "cause"),
    [
        (lambda: stack(layers.ReLU(), Untracked()), {}, "holds a tf.Variable"),
        (reaching_out, {}, "would still use the original's"),
        (lambda: stack(layers.ReLU()), {"weights": "both"}, "weights must be one of keep, reset"),
        (lambda: stack(layers.Dense(4, "relu", trainable=False)), {}, "no hidden activation.*frozen part"),
        (lambda: "model", {}, "must return a keras.Model"),
        (lambda: 1 / 0, {}, "ZeroDivisionError"),
    ],
)
def test_what_cannot_be_studied_exactly_is_an_error(build, options, cause):
    with pytest.raises(nl.InputError, match=cause):
        UserNetwork.of(load_model(build), **options)


def test_a_file_is_loaded_compiled_and_in_safe_mode():
    model = stack()
    model.compile(keras.optimizers.SGD(0.5), "mae")
    assert (reloaded(model).loss, float(load_model(Path("model.keras")).optimizer.learning_rate)) == ("mae", 0.5)
    with pytest.raises(nl.InputError, match="module:function"):
        reloaded(stack(layers.Lambda(lambda x: x)))


def test_size_counts_each_call_once():
    model = keras.Sequential([keras.Input((4,))])
    for _ in range(3):
        model.add(layers.Dense(4))
    assert Size.of(model, model.inputs[0]) == Size(60, 48, 16, 4)


def test_size_sees_inside_attention_and_recurrence():
    tokens = keras.Input((256, 8))
    attention = Size.of(keras.Model(tokens, layers.MultiHeadAttention(2, 4)(tokens, tokens)), tokens)
    assert attention.largest_activation == 2 * 256 * 256
    assert attention.multiply_adds == 2 * (2 * 256 * 256 * 4) + 4 * 256 * 8 * 8
    recurrent = Size.of(keras.Model(tokens, layers.SimpleRNN(4)(tokens)), tokens)
    assert recurrent.multiply_adds == pytest.approx(256 * (8 + 4) * 4, rel=0.01)
