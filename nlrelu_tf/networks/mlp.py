"""Pedamonti's multilayer perceptron."""

from keras import KerasTensor

from nlrelu_tf.networks.blocks import Blocks

MAX_HIDDEN_LAYERS = 100


def features(x: KerasTensor, blocks: Blocks, hidden_layers: int) -> KerasTensor:
    return blocks.hidden_layers(x, (100,) * hidden_layers)
