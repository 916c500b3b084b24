"""The NLReLU layer."""

from typing import Any

import keras
from keras import ops

from nlrelu_tf.activations import kernel
from nlrelu_tf.errors import InputError, positive_number

_LOG_GAIN_LIMIT = 20.0


@keras.saving.register_keras_serializable(package="nlrelu_tf")
class NLReLU(keras.layers.Layer):
    """Natural-Logarithm-Rectified Linear Unit.

    Formula:

        f(x) = ln(beta * max(0, x) + 1)

    The slope is `beta / (beta * x + 1)` for `x >= 0`, and 0 below.

    Example:

    >>> NLReLU(beta=0.7)(keras.ops.array([-1.0, 0.0, 1.0])).numpy()
    array([0.        , 0.        , 0.53062826], dtype=float32)

    Args:
        beta: A finite number above 0: the slope at 0. With `trainable_beta`, the value that training starts from.
        trainable_beta: Whether training learns β. The weight is the logarithm of a gain on `beta`, so β stays
            positive under any update, and weight decay pulls it towards `beta`.
        per_channel: Whether to learn a β for each entry of the last axis. Needs `trainable_beta`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.
    """

    def __init__(self, beta: float = 1.0, trainable_beta: bool = False, per_channel: bool = False, **kwargs: Any):
        super().__init__(**kwargs)
        self.beta = positive_number("beta", beta)
        if per_channel and not trainable_beta:
            raise InputError(
                "per_channel needs trainable_beta=True: a fixed beta is the same in every channel. "
                f"Received: per_channel={per_channel}, trainable_beta={trainable_beta}"
            )
        self.trainable_beta = bool(trainable_beta)
        self.per_channel = bool(per_channel)
        self.supports_masking = True
        if not per_channel:
            # A layer given as `activation=` isn't built with its host, which would then lack β until first called.
            self.build(None)

    def build(self, input_shape: tuple[int | None, ...] | None) -> None:
        if self.built or not self.trainable_beta:
            return
        shape: tuple[int, ...] = ()
        if self.per_channel:
            if not input_shape or input_shape[-1] is None:
                raise InputError(f"per_channel needs a known last axis. Received: input_shape={input_shape}")
            shape = (input_shape[-1],)
            self.input_spec = keras.InputSpec(axes={-1: input_shape[-1]})
        self.log_gain = self.add_weight(name="log_gain", shape=shape, initializer="zeros", autocast=False)

    @property
    def current_beta(self) -> Any:
        """The β in use: `beta` if it is fixed, and otherwise the learned tensor."""
        if not self.trainable_beta:
            return self.beta
        log_gain = ops.cast(self.log_gain, keras.backend.result_type(self.log_gain.dtype, "float32"))
        return self.beta * ops.exp(ops.clip(log_gain, -_LOG_GAIN_LIMIT, _LOG_GAIN_LIMIT))

    def call(self, inputs: Any) -> Any:
        if not keras.backend.is_float_dtype(inputs.dtype):
            inputs = ops.cast(inputs, self.compute_dtype)
        return kernel.apply(inputs, self.current_beta)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        own = {"beta": self.beta, "trainable_beta": self.trainable_beta, "per_channel": self.per_channel}
        return {**super().get_config(), **own}
