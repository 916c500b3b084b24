"""Local response normalisation, which Keras lacks."""

from typing import Any

import keras
from keras import ops


@keras.saving.register_keras_serializable(package="nlrelu_tf")
class LocalResponseNormalization(keras.layers.Layer):
    """Divides each channel by `(bias + alpha * sum of squares of the channels within radius) ** exponent`."""

    def __init__(
        self, radius: int = 4, bias: float = 1.0, alpha: float = 0.001 / 9, exponent: float = 0.75, **kwargs: Any
    ):
        super().__init__(**kwargs)
        self.radius, self.bias, self.alpha, self.exponent = radius, bias, alpha, exponent
        self.input_spec = keras.InputSpec(ndim=4)

    def call(self, inputs: Any) -> Any:
        # TensorFlow's op has no bfloat16 kernel, and the squares overflow float16.
        return ops.cast(self._normalize(ops.cast(inputs, "float32")), inputs.dtype)

    def _normalize(self, x: Any) -> Any:
        if keras.backend.backend() == "tensorflow":
            import tensorflow as tf

            return tf.nn.lrn(x, self.radius, self.bias, self.alpha, self.exponent)
        squares = ops.pad(ops.square(x), [(0, 0), (0, 0), (0, 0), (self.radius, self.radius)])
        nearby = sum(squares[..., start : start + x.shape[-1]] for start in range(2 * self.radius + 1))
        return x / (self.bias + self.alpha * nearby) ** self.exponent

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        own = {"radius": self.radius, "bias": self.bias, "alpha": self.alpha, "exponent": self.exponent}
        return {**super().get_config(), **own}
