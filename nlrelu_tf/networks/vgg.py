"""VGG configurations A, D and E, without BatchNorm."""

from keras import KerasTensor

from nlrelu_tf.networks.blocks import Blocks, max_pool

# Convolutions in each stage.
VARIANTS = {"vgg11": (1, 1, 2, 2, 2), "vgg16": (2, 2, 3, 3, 3), "vgg19": (2, 2, 4, 4, 4)}
_FILTERS = (64, 128, 256, 512, 512)


def features(x: KerasTensor, blocks: Blocks, variant: str) -> KerasTensor:
    for stage, (depth, filters) in enumerate(zip(VARIANTS[variant], _FILTERS, strict=True), 1):
        for number in range(1, depth + 1):
            x = blocks.activated_conv(x, filters, 3, f"stage{stage}_conv{number}")
        x = max_pool(x, f"stage{stage}_pool")
    return blocks.hidden_layers(x, (4096, 4096), keep=0.5)
