"""Every family of keras.applications, and a transformer, judged by the ops of their graphs."""

import collections

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import nlrelu_tf as nl
from nlrelu_tf.models.sites import find_sites

RECTIFYING = {"Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Erf", "Erfc", "Tanh", "Sigmoid"}


def ops_of(model, x):
    graph = tf.function(model).get_concrete_function(tf.constant(x)).graph.as_graph_def()
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    return collections.Counter(node.op for node in nodes)


def family(name, size=32, gates=None, slow=True):
    return pytest.param(name, size, gates or {}, id=name, marks=[pytest.mark.slow] * slow)


@pytest.mark.parametrize(
    ("name", "size", "gates"),
    [
        family("MobileNetV3Small", gates={"Relu6": 9}, slow=False),
        family("ConvNeXtTiny"),
        family("DenseNet121"),
        family("EfficientNetB0", gates={"Sigmoid": 16}),
        family("EfficientNetV2B0", gates={"Sigmoid": 16}),
        family("InceptionResNetV2", 75),
        family("InceptionV3", 75),
        family("MobileNet"),
        family("MobileNetV2"),
        family("NASNetMobile"),
        family("ResNet50"),
        family("ResNet50V2"),
        family("VGG16"),
        family("Xception", 71),
    ],
)
def test_family(name, size, gates):
    model = getattr(keras.applications, name)(weights=None, input_shape=(size, size, 3), classes=3)
    x = 255 * np.random.default_rng(0).random((2, size, size, 3), "float32")

    # Softsign is an op that no family has, and is made of no other.
    ops = ops_of(nl.replace_activations(model, "softsign", verbose=False), x)

    assert {op: count for op, count in ops.items() if op in RECTIFYING} == gates
    assert ops["Softmax"] == 1
    assert ops["Softsign"] >= 15
    same = model
    for kind in {site.kind.name for site in find_sites(model).replaced}:
        same = nl.replace_activations(same, kind, replace=kind, verbose=False)
    # In training mode, or BatchNorm's untrained statistics would shrink every output to a third.
    np.testing.assert_array_equal(same(x, training=True), model(x, training=True))


@keras.saving.register_keras_serializable("tests", "TransformerBlock")
class Block(layers.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.attention, self.norm = layers.MultiHeadAttention(2, 4, dropout=0.1), layers.LayerNormalization()
        self.mlp = keras.Sequential([layers.Dense(16, "gelu"), layers.Dense(8)])

    def call(self, x):
        x = self.norm(x + self.attention(x, x))
        return x + self.mlp(x)


def test_a_transformer():
    tokens = keras.Input((5,), dtype="int32")
    x = Block()(layers.Embedding(11, 8)(tokens))
    x = x + layers.MultiHeadAttention(2, 4)(x, x)
    x = x + layers.EinsumDense("abc,cd->abd", (5, 8), activation="gelu")(x)
    model = keras.Model(tokens, layers.Dense(1, "sigmoid")(layers.GlobalAveragePooling1D()(x)))
    batch = np.arange(10, dtype="int32").reshape(2, 5)

    nl.replace_activations(model, "softsign").save("new.keras")
    ops = ops_of(keras.saving.load_model("new.keras"), batch)

    assert (ops["Softsign"], ops["Softmax"], ops["Sigmoid"], ops["Erf"] + ops["Erfc"]) == (2, 2, 1, 0)
    np.testing.assert_array_equal(nl.replace_activations(model, "gelu")(batch), model(batch))
