"""AlexNet for small images."""

from keras import KerasTensor

from nlrelu_tf.networks.blocks import Blocks, max_pool
from nlrelu_tf.networks.response_normalization import LocalResponseNormalization

# Filters, kernel size, and whether a pool and a normalisation follow.
_CONVOLUTIONS = ((96, 11, True), (256, 5, True), (384, 3, True), (384, 3, False), (256, 3, True))


def features(x: KerasTensor, blocks: Blocks) -> KerasTensor:
    for number, (filters, size, pooled) in enumerate(_CONVOLUTIONS, 1):
        x = blocks.activated_conv(x, filters, size, f"conv{number}")
        if pooled:
            x = LocalResponseNormalization(name=f"norm{number}")(max_pool(x, f"pool{number}"))
    return blocks.hidden_layers(x, (4096, 4096), keep=0.75)
