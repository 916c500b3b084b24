"""The NLReLU function."""

from typing import Any

import keras
import numpy as np
from keras import ops

from nlrelu_tf.activations import kernel
from nlrelu_tf.activations.layer import NLReLU
from nlrelu_tf.errors import InputError, positive_number


@keras.saving.register_keras_serializable(package="nlrelu_tf")
def nlrelu(x: Any, beta: Any = 1.0) -> Any:
    """Natural-Logarithm-Rectified Linear Unit: `ln(beta * max(0, x) + 1)`.

    Example:

    >>> nlrelu([-1.0, 0.0, 1.0]).numpy()
    array([0.       , 0.       , 0.6931472], dtype=float32)

    Args:
        x: A tensor (which may be ragged), an array or a symbolic Keras tensor. Integers are cast to Keras's float type.
        beta: A finite number above 0, or a tensor or variable of such numbers that broadcasts to the shape of `x`
            and receives a gradient.

    Returns:
        A tensor with the shape and float type of `x`.
    """
    if isinstance(x, keras.KerasTensor):
        return NLReLU(beta, dtype=x.dtype if keras.backend.is_float_dtype(x.dtype) else None)(x)
    if not ops.is_tensor(x):
        x = ops.convert_to_tensor(x)
    dtype = keras.backend.standardize_dtype(x.dtype)
    if not keras.backend.is_float_dtype(dtype):
        if not keras.backend.is_int_dtype(dtype):
            raise InputError(f"x must hold real numbers. Received: dtype={dtype}")
        x = ops.cast(x, keras.config.floatx())
    return kernel.apply(x, _checked(beta))


def _checked(beta: Any) -> Any:
    if isinstance(beta, float) or not (ops.is_tensor(beta) or isinstance(beta, keras.Variable | np.ndarray)):
        return positive_number("beta", beta)
    known = beta if isinstance(beta, np.ndarray) else kernel.known_value(beta)
    if known is not None and not np.all((known > 0) & np.isfinite(known)):
        raise InputError(f"beta must be a finite number above 0. Received: beta={known}")
    return beta
