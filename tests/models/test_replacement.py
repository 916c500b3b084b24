from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers, ops

import nlrelu_tf as nl
from nlrelu_tf.models.inspection import all_layers
from nlrelu_tf.models.sites import find_sites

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
    price = 100 * layers.Flatten()(layers.Dense(1, activation="relu", name="price")(joined))
    return keras.Model([flat, steps], [layers.Dense(2)(joined), price])


def test_matches_a_hand_built_twin_and_leaves_the_original(capsys):
    model = tangle(lambda: "relu", lambda: layers.Activation("relu"), keras.ops.relu)
    twin = tangle(lambda: nl.NLReLU(0.7), lambda: nl.NLReLU(0.7), nl.NLReLU(0.7))
    model.set_weights([RANDOM.normal(0.2, 0.5, weight.shape) for weight in model.weights])
    twin.set_weights(model.get_weights())
    x = [RANDOM.normal(size=(5, 4)), RANDOM.normal(size=(5, 3, 4))]
    before = model(x)

    new = nl.replace_activations(model, beta=0.7)

    for got, expected, old, still in zip(new(x), twin(x), before, model(x), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5)
        np.testing.assert_array_equal(old, still)
    assert not np.allclose(new(x)[0], before[0])
    assert new.get_layer("shared") is new.get_layer("inner").get_layer("shared")
    assert not {id(weight) for weight in new.weights} & {id(weight) for weight in model.weights}
    assert "Left 1 relu (price): an output's activation." in capsys.readouterr().err


def around(*hidden):
    return keras.Sequential([keras.Input((3,)), layers.Dense(3), *hidden, layers.Dense(2)])


def bare(operation):
    inputs = keras.Input((3,))
    return keras.Model(inputs, layers.Dense(2)(operation(layers.Dense(3)(inputs))))


@pytest.mark.parametrize(
    ("build", "kind"),
    [
        (lambda: around(layers.ReLU(6.0)), "relu6"),
        (lambda: around(layers.ReLU(20.0, negative_slope=0.1)), "capped_relu"),
        (lambda: around(layers.ReLU(threshold=0.5)), "thresholded_relu"),
        (lambda: around(layers.LeakyReLU()), "lrelu"),
        (lambda: around(layers.PReLU()), "prelu"),
        (lambda: around(layers.ELU(0.5)), "elu"),
        (lambda: around(nl.NLReLU(2.0)), "nlrelu"),
        (lambda: around(layers.Activation("selu")), "selu"),
        (lambda: around(layers.Activation("mish")), "mish"),
        (lambda: around(layers.Activation("hard_swish")), "hard_swish"),
        (lambda: around(layers.Activation(tf.nn.silu)), "swish"),
        (lambda: around(layers.Activation(partial(keras.activations.gelu, approximate=True))), "gelu"),
        (lambda: around(layers.Lambda(lambda x: tf.maximum(x, 0))), "relu"),
        (lambda: around(layers.Lambda(tf.nn.leaky_relu, arguments={"alpha": 0.1})), "lrelu"),
        (lambda: bare(partial(ops.celu, alpha=2.0)), "celu"),
        (lambda: bare(partial(keras.activations.relu, max_value=6.0)), "relu6"),
    ],
)
def test_every_rectifier_is_found_and_replaced(build, kind, capsys):
    model = build()
    first, last = (layer for layer in model.layers if isinstance(layer, layers.Dense))
    x = RANDOM.normal(0, 5, (4, 3)).astype("float32")
    new = nl.replace_activations(model, "tanh")
    np.testing.assert_allclose(new(x), last(np.tanh(first(x))), atol=1e-6)
    assert f"Replaced 1 {kind} (" in capsys.readouterr().err


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 0.1,
        lambda x: ops.maximum(x, 1e-7),
        lambda x: ops.maximum(x, -1),
        lambda x: ops.minimum(x, 6),
        lambda x: ops.clip(x, 0, 255),
        lambda x: ops.relu(x)[:, :2],
        ops.abs,
    ],
)
def test_other_arithmetic_is_no_rectifier(function):
    assert not find_sites(around(layers.Lambda(function))).replaced


def three_layers():
    hidden = [layers.Dense(3, activation="relu", name="a"), layers.Dense(3), layers.ReLU(name="b")]
    return keras.Sequential([keras.Input((3,)), *hidden, layers.Dense(2, name="last")])


@pytest.mark.parametrize("where", [lambda layer: isinstance(layer, layers.ReLU), ["b"], "b", "b, last"])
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


def test_a_frozen_copy_can_be_unfrozen():
    model = three_layers()
    model.trainable = False
    new = nl.replace_activations(model)
    new.trainable = True
    with tf.GradientTape() as tape:
        outputs = new(np.ones((1, 3)))
    assert all(gradient is not None for gradient in tape.gradient(outputs, new.trainable_weights))


def test_where_is_asked_about_the_users_own_layers():
    inner = around(layers.ReLU(name="inside"))
    model = keras.Sequential([keras.Input((3,)), inner, layers.ReLU(name="outside"), layers.Dense(1)])
    for where in (inner, [inner], lambda layer: layer in inner.layers):
        assert plain_relus(nl.replace_activations(model, where=where)) == ["outside"]


@keras.saving.register_keras_serializable("tests")
class Excited(keras.Model):
    """Has hidden activations in each kind of attribute, three gates, and a rectified output."""

    def __init__(self, **options):
        super().__init__(**options)
        self.stack = [layers.Dense(3, "gelu", name="first"), layers.Dense(3), layers.ReLU(6.0, name="feature")]
        self.named = {"swish": layers.Activation("swish", name="second"), "functions": (ops.elu, ops.sum)}
        self.act = keras.activations.relu
        self.hard, self.soft = layers.ReLU(6.0, name="hard"), layers.Dense(3, "sigmoid", name="soft")
        self.memory = layers.GRU(3, name="memory")
        self.last = layers.Dense(2, "relu", name="last")

    def call(self, x):
        for layer in self.stack:
            x = layer(x)
        x = x * self.soft(x)
        x = self.act(self.named["functions"][0](self.named["swish"](x)))
        x = x * (self.hard(x + 3) / 6)
        return 10 * ops.reshape(self.last(self.memory(x[:, None])), (-1, 2, 1))


def test_a_subclassed_model_keeps_its_gates_and_outputs_and_is_saved_with_the_new_activations():
    model, x = Excited(), RANDOM.normal(size=(4, 3)).astype("float32")
    model(x)
    model.set_weights([np.abs(weight) for weight in model.get_weights()])
    sites = find_sites(model, replace="rectifiers,sigmoid")
    assert [site.kind.name for site in sites.replaced] == ["gelu", "relu6", "swish", "elu", "relu"]
    reasons = {site.name: site.left for site in sites.left if site.kind.name != "tanh"}
    assert reasons == {"soft": "a gate", "hard": "a gate", "memory": "a gate", "last": "an output's activation"}

    new = nl.replace_activations(model, "nlrelu-trainable")

    assert isinstance(new, Excited)
    assert len(new.trainable_weights) == len(model.trainable_weights) + 5
    new.set_weights([weight + 0.1 for weight in new.get_weights()])
    new.save("new.keras")
    loaded = keras.saving.load_model("new.keras")
    np.testing.assert_array_equal(loaded(x), new(x))
    assert sum(isinstance(layer, nl.NLReLU) for layer in all_layers(loaded)) == 5
    assert not any(isinstance(layer, nl.NLReLU) for layer in all_layers(model))


@keras.saving.register_keras_serializable("tests")
class Block(layers.Layer):
    def build(self, shape):
        self.dense = layers.Dense(3, activation="relu")
        self.dense.build(shape)

    @tf.function
    def call(self, x):
        if tf.reduce_max(x) > 99:
            x = x / 99
        return self.dense(x)


def test_a_custom_layer_is_saved_with_the_new_activation_of_its_child():
    model, x = around(Block()), RANDOM.normal(size=(4, 3))
    new = nl.replace_activations(model, "tanh")
    new.save("new.keras")
    np.testing.assert_array_equal(keras.saving.load_model("new.keras")(x), new(x))
    assert not np.allclose(new(x), model(x))


def test_new_weights_in_both_directions_of_a_recurrent_layer_are_saved():
    model = keras.Sequential([keras.Input((2, 3)), layers.Bidirectional(layers.SimpleRNN(2, "elu")), layers.Dense(1)])
    new, x = nl.replace_activations(model, "prelu"), RANDOM.normal(size=(4, 2, 3))
    new.set_weights([weight - 0.1 for weight in new.get_weights()])
    new.save("new.keras")
    np.testing.assert_array_equal(keras.saving.load_model("new.keras")(x), new(x))


def test_the_copy_is_exported():
    model = Excited()
    inputs, x = keras.Input((3,)), RANDOM.normal(size=(4, 3)).astype("float32")
    new = nl.replace_activations(keras.Model(inputs, model(ops.relu(inputs))), "prelu")
    new.export("exported", verbose=False)
    exported = tf.saved_model.load("exported")
    np.testing.assert_allclose(exported.serve(x), new(x), atol=1e-5)


def test_a_file_can_only_name_a_layers_activations():
    config = keras.saving.serialize_keras_object(nl.replace_activations(around(Block())).layers[1])
    config["config"]["activations"][0]["address"] = ["dense", "call"]
    with pytest.raises(ValueError, match="has no activation at"):
        keras.saving.deserialize_keras_object(config)


def test_an_unbuilt_model_is_built_from_a_batch_and_stays_unbuilt():
    model = keras.Sequential([layers.Dense(3, "relu"), layers.Dense(1)], name="my model")
    new = nl.replace_activations(model, inputs=np.ones((5, 4)))
    assert (new.input_shape, model.built) == ((None, 4), False)


def snake(x):
    return x + ops.sin(x) ** 2


class Cubic(layers.Layer):
    def call(self, x):
        return x**3


@pytest.mark.parametrize(
    ("replace", "names"),
    [
        (None, ["a"]),
        ("tanh", ["b"]),
        ("Rectifiers, tanh", ["a", "b"]),
        ([keras.activations.tanh, snake], ["b", "c"]),
        ("module:snake,Cubic", ["c", "d"]),
        (Cubic, ["d"]),
    ],
)
def test_replace_names_the_activations(replace, names):
    hidden = [layers.Dense(3, each, name=name) for each, name in [("relu", "a"), ("tanh", "b"), (snake, "c")]]
    new = nl.replace_activations(around(*hidden, Cubic(name="d")), replace=replace)
    assert [layer.name[0] for layer in all_layers(new) if isinstance(layer, nl.NLReLU)] == names


def test_replace_tells_lambdas_apart():
    first, second = (lambda x: x**3), (lambda x: x**5)
    model = around(layers.Lambda(first, name="a"), layers.Lambda(second, name="b"))
    assert [site.name for site in find_sites(model, replace=second).replaced] == ["b"]


def smooth(x):
    return tf.nn.gelu(x) + 1


class Fixed(layers.Layer):
    def call(self, x):
        return smooth(x)


def test_an_activation_fixed_in_code_is_reported(capsys):
    scaled = layers.Lambda(lambda x: 2 * ops.relu(x), name="scaled")
    nl.replace_activations(around(Fixed(name="fixed"), scaled, layers.ELU()))
    assert "Left 1 gelu (fixed), 1 relu (scaled): fixed in a layer's code" in capsys.readouterr().err


def test_mixed_precision_stays_mixed():
    inputs = keras.Input((3,))
    x = ops.relu(layers.Dense(3, "relu", dtype="mixed_bfloat16")(inputs))
    model = keras.Model(inputs, layers.Dense(2, dtype="mixed_bfloat16")(layers.ReLU(dtype="mixed_bfloat16")(x)))
    new = nl.replace_activations(model, "nlrelu-trainable")
    assert [layer.dtype_policy.name for layer in all_layers(new) if type(layer) is nl.NLReLU] == ["mixed_bfloat16"] * 3


HIDDEN = {
    "inline": lambda name: [layers.Dense(3, name)],
    "layer": lambda name: [layers.Activation(name)],
    "nested": lambda name: [keras.Sequential([layers.Dense(3), layers.Activation(name)])],
    "normalised": lambda name: [layers.BatchNormalization(), layers.Activation(name), layers.Dropout(0.5)],
}


@settings(max_examples=10)
@given(
    st.lists(
        st.tuples(st.sampled_from(list(HIDDEN)), st.sampled_from(["relu", "gelu", "swish"])), min_size=1, max_size=4
    )
)
def test_any_stack_becomes_the_stack_that_was_written_with_the_new_activation(stack):
    model = around(*(layer for form, name in stack for layer in HIDDEN[form](name)))
    twin = around(*(layer for form, _ in stack for layer in HIDDEN[form]("softplus")))
    twin.set_weights(model.get_weights())
    x = RANDOM.normal(size=(4, 3))
    np.testing.assert_array_equal(nl.replace_activations(model, "softplus", verbose=False)(x), twin(x))


def shared_between_widths():
    inputs, shared = keras.Input((3,)), layers.ReLU()
    return keras.Model(inputs, layers.Dense(1)(shared(layers.Dense(4)(shared(inputs)))))


@pytest.mark.parametrize(
    ("build", "options", "cause"),
    [
        (Excited, {}, "no input shape"),
        (lambda: "model", {}, "Expected a keras.Model"),
        (lambda: around(Fixed()), {}, "no hidden activation.*fixed in a layer's code"),
        (lambda: around(layers.Activation("tanh")), {}, "1 tanh.*`replace` doesn't name it"),
        (three_layers, {"replace": "gleu"}, r"replace names \['gleu'\]"),
        (three_layers, {"replace": "Dense"}, r"replace names \['Dense'\]"),
        (three_layers, {"replace": 3}, "replace takes"),
        (three_layers, {"where": "a,z"}, r"doesn't have: \['z'\]"),
        (three_layers, {"where": []}, "where is empty"),
        (three_layers, {"inputs": np.ones((1, 7), "float32")}, r"can't be called on inputs of float32\[None, 7\]"),
        (three_layers, {"activation": "original"}, "only a study"),
        (shared_between_widths, {"activation": "prelu"}, "weights for one width"),
    ],
)
def test_what_cannot_be_replaced_is_a_clear_error(build, options, cause):
    with pytest.raises(nl.InputError, match=cause):
        nl.replace_activations(build(), **options)
