"""Local response normalisation, which Keras lacks."""

from typing import Any

import keras
import tensorflow as tf


@keras.saving.register_keras_serializable(package="nlrelu_tf")
class LocalResponseNormalization(keras.layers.Layer):
    """Divides each channel by `(bias + alpha * sum of squares of the channels within radius) ** exponent`."""

    def __init__(
        self, radius: int = 4, bias: float = 1.0, alpha: float = 0.001 / 9, exponent: float = 0.75, **kwargs: Any
    ):
        super().__init__(**kwargs)
        self.radius, self.bias, self.alpha, self.exponent = radius, bias, alpha, exponent
        self.input_spec = keras.InputSpec(ndim=4)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        # The op has no bfloat16 kernel, and the squares overflow float16.
        outputs = tf.nn.lrn(tf.cast(inputs, tf.float32), self.radius, self.bias, self.alpha, self.exponent)
        return tf.cast(outputs, inputs.dtype)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        own = {"radius": self.radius, "bias": self.bias, "alpha": self.alpha, "exponent": self.exponent}
        return {**super().get_config(), **own}
