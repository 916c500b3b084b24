"""Pre-activation bottleneck ResNets.

Position A follows a unit's first BatchNorm, B its other two, and C the last one of the network.
"""

from typing import Any

from keras import KerasTensor, layers

from nlrelu_tf.errors import InputError
from nlrelu_tf.networks.blocks import Blocks, max_pool

# Units in each stage.
VARIANTS = {
    "resnet50": (3, 4, 6, 3),
    "resnet101": (3, 4, 23, 3),
    "resnet152": (3, 8, 36, 3),
    "resnet200": (3, 24, 36, 3),
}
STEMS = ("7x7", "3x3")
_FILTERS = (64, 128, 256, 512)


def parse_positions(value: Any) -> str:
    """A subset of ABC in alphabetical order, or "none"."""
    letters = str(value).strip().upper()
    if letters in ("", "NONE"):
        return "none"
    if not set(letters) <= set("ABC"):
        raise InputError(f"positions must be some of the letters A, B and C, or 'none'. Received: positions={value!r}")
    return "".join(sorted(set(letters)))


def features(x: KerasTensor, blocks: Blocks, variant: str, positions: str, stem: str) -> KerasTensor:
    def normalize(x: KerasTensor, position: str, name: str) -> KerasTensor:
        # The original ResNet's settings. Keras's momentum of 0.99 leaves a short run with stale statistics.
        x = layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=name)(x)
        return blocks.activate(x, name) if position in positions else x

    def unit(x: KerasTensor, filters: int, stride: int, project: bool, name: str) -> KerasTensor:
        y = normalize(x, "A", f"{name}_norm1")
        shortcut = blocks.conv(y, 4 * filters, 1, f"{name}_shortcut", strides=stride) if project else x
        y = normalize(blocks.conv(y, filters, 1, f"{name}_conv1", use_bias=False), "B", f"{name}_norm2")
        y = normalize(blocks.conv(y, filters, 3, f"{name}_conv2", use_bias=False, strides=stride), "B", f"{name}_norm3")
        return layers.Add(name=f"{name}_add")([shortcut, blocks.conv(y, 4 * filters, 1, f"{name}_conv3")])

    if stem == "7x7":
        x = max_pool(blocks.conv(x, 64, 7, "stem_conv", strides=2), "stem_pool", size=3)
    else:
        x = blocks.conv(x, 64, 3, "stem_conv")
    for stage, (units, filters) in enumerate(zip(VARIANTS[variant], _FILTERS, strict=True), 1):
        for number in range(1, units + 1):
            stride = 2 if number == 1 and stage > 1 else 1
            x = unit(x, filters, stride, number == 1, f"stage{stage}_unit{number}")
    return layers.GlobalAveragePooling2D(name="average_pool")(normalize(x, "C", "final_norm"))
