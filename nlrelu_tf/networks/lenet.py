"""SimpleCNN and the two shapes of LeNet-5."""

from keras import KerasTensor

from nlrelu_tf.networks.blocks import Blocks, max_pool

# Filters of the 5×5 convolutions, widths of the dense layers, and the share of units that dropout keeps.
VARIANTS = {
    "simplecnn": ((64,), (1024,), 1.0),
    "lenet5": ((32, 64), (512,), 0.5),
    "lenet5-1998": ((6, 16), (120, 84), 1.0),
}


def features(x: KerasTensor, blocks: Blocks, variant: str) -> KerasTensor:
    convolutions, widths, keep = VARIANTS[variant]
    for number, filters in enumerate(convolutions, 1):
        x = max_pool(blocks.activated_conv(x, filters, 5, f"conv{number}"), f"pool{number}")
    return blocks.hidden_layers(x, widths, keep)
