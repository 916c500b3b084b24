import keras
import numpy as np
import pytest
import tensorflow as tf

import nlrelu_tf as nl
from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.networks.catalogue import CatalogueNetwork

MNIST, CIFAR = (28, 28, 1), (32, 32, 3)
COUNTS = [
    ("simplecnn", MNIST, 12_857_994),
    ("lenet5", MNIST, 1_663_370),
    ("lenet5-1998", MNIST, 107_786),
    ("alexnet", MNIST, 24_744_650),
    ("alexnet", CIFAR, 24_767_882),
    ("vgg11", CIFAR, 28_144_010),
    ("vgg16", CIFAR, 33_638_218),
    ("vgg19", CIFAR, 38_947_914),
    ("resnet50", CIFAR, 23_585_290),
    ("resnet101", CIFAR, 42_647_050),
    ("resnet152", CIFAR, 58_352_138),
    ("resnet200", CIFAR, 62_865_930),
    ("mlp", MNIST, 89_610),
]


def outline(name, shape=CIFAR, **options):
    return CatalogueNetwork.parse(name, **options).outline(Activation("nlrelu", 1.0), shape, 10)


@pytest.mark.parametrize(("name", "shape", "count"), COUNTS)
def test_parameter_count(name, shape, count):
    assert outline(name, shape).count_params() == count


def test_any_number_of_outputs():
    assert nl.build_model("mlp", input_shape=(3,), num_classes=1)(np.ones((2, 3))).shape == (2, 1)


@pytest.mark.parametrize(
    ("name", "shape"),
    [pytest.param(name, shape, marks=[pytest.mark.slow] * (count > 2e7)) for name, shape, count in COUNTS],
)
def test_one_training_step(name, shape):
    model = nl.build_model(name, input_shape=shape)
    x, y = np.random.default_rng(0).random((4, *shape), "float32"), np.arange(4)
    # The first bias is the farthest from the loss, so its gradient has crossed every layer.
    first, last = model.trainable_weights[1], model.trainable_weights[-1]

    def loss():
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x, training=True)))

    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch([first.value, last.value])
        value = loss()
    keras.optimizers.Adam().apply(tape.gradient(value, [first, last]), [first, last])
    assert all(np.isfinite(bias).all() and np.any(bias.numpy()) for bias in (first, last))


@pytest.mark.parametrize(("positions", "count"), [("none", 0), ("a", 16), ("B", 32), ("C", 1), ("CBA", 49)])
def test_resnet_positions(positions, count):
    assert sum(isinstance(layer, nl.NLReLU) for layer in outline("resnet50", positions=positions).layers) == count


def test_the_small_stem_keeps_the_resolution():
    assert outline("ResNet-50", stem="3x3").get_layer("stage1_unit1_norm1").output.shape == (None, 32, 32, 64)


@pytest.mark.parametrize("name", ["simplecnn", "alexnet", "vgg19", "resnet50"])
def test_odd_and_small_images(name):
    assert outline(name, (8, 11, 2)).output.shape == (None, 10)


def test_a_seed_gives_every_activation_the_same_kernels_and_dropout():
    def state(activation, seed):
        model = nl.build_model("lenet5", activation, input_shape=(8, 8, 1), seed=seed)
        return np.concatenate(
            [v.numpy().ravel() for v in model.variables if v.name in ("kernel", "seed_generator_state")]
        )

    noisy = keras.layers.PReLU(alpha_initializer="random_normal")
    for activation in ("nlrelu-trainable", "prelu", noisy):
        np.testing.assert_array_equal(state(activation, 3), state("relu", 3))
    assert np.mean(state("relu", 3) == state("relu", 4)) < 0.001


@pytest.mark.parametrize(
    ("initializer", "variance", "is_uniform"),
    [
        ("xavier", 2 / 884, True),
        ("glorot_normal", 2 / 884, False),
        ("fan_in", 1 / 784, True),
        ("fan_out", 1 / 100, True),
        ("lecun_normal", 1 / 784, False),
        ("MSRA", 2 / 784, False),
    ],
)
def test_initializers(initializer, variance, is_uniform):
    kernel = nl.build_model("mlp", initializer=initializer).get_weights()[0]
    assert kernel.var() == pytest.approx(variance, rel=0.03)
    assert (np.abs(kernel).max() <= np.sqrt(3 * variance) * 1.001) == is_uniform


def test_alexnets_own_layer_and_prelu_are_saved():
    model = nl.build_model("alexnet", "prelu", input_shape=(8, 8, 1))
    part = keras.Model(model.input, model.get_layer("norm1").output)
    part.save("part.keras")
    np.testing.assert_array_equal(
        keras.saving.load_model("part.keras")(np.ones((1, 8, 8, 1))), part(np.ones((1, 8, 8, 1)))
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"name": "vgg61"}, "network must be one of"),
        ({"name": "lenet5", "positions": "B"}, "positions doesn't apply to lenet5"),
        ({"name": "resnet50", "positions": "D"}, "letters A, B and C"),
        ({"name": "vgg11", "input_shape": (4, 4, 3)}, "from 8×8 up"),
        ({"name": "mlp", "hidden_layers": 0}, "hidden_layers must be"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        nl.build_model(**options)
