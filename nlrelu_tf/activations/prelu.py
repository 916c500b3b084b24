"""PReLU as the papers use it."""

from typing import Any

import keras
from keras import ops

from nlrelu_tf.activations import kernel


@keras.saving.register_keras_serializable(package="nlrelu_tf")
class ChannelPReLU(keras.layers.Layer):
    """PReLU with a slope for each entry of the last axis, starting at 0.25, for input of any rank.

    Keras's `PReLU` has a slope per element unless it is told the rank of its input in advance.
    """

    def __init__(self, **kwargs: Any):
        super().__init__(**kwargs)
        self.supports_masking = True

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.alpha = self.add_weight(
            name="alpha", shape=input_shape[-1:], initializer=keras.initializers.Constant(0.25)
        )

    def call(self, inputs: Any) -> Any:
        return kernel.elementwise(_prelu, inputs, ops.convert_to_tensor(self.alpha))

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape


def _prelu(x: Any, alpha: Any) -> Any:
    return ops.where(x > 0, x, x * alpha)
