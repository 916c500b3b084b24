"""The arithmetic of NLReLU, on tensors of Keras's backend."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

ON_TENSORFLOW = keras.backend.backend() == "tensorflow"
if ON_TENSORFLOW:
    from nlrelu_tf.activations import tensorflow_kernel


def apply(x: Any, beta: Any) -> Any:
    """ln(β·max(0, x) + 1) for a floating `x`. A tensor β broadcasts against `x` and receives a gradient."""
    dtype = keras.backend.standardize_dtype(x.dtype)
    if dtype not in ("float32", "float64"):
        # β·x overflows float16, and half types lose small values.
        return ops.cast(apply(ops.cast(x, "float32"), beta), dtype)
    if not isinstance(beta, float):
        beta = ops.cast(beta, dtype)
    return elementwise(tensorflow_kernel.apply if ON_TENSORFLOW else _formula, x, beta)


def _formula(x: Any, beta: Any) -> Any:
    # Unlike relu and maximum, this has slope 1 at 0, which gives the paper's Eq. 2.
    return ops.log1p(ops.where(x < 0, 0, x) * beta)


def elementwise(function: Callable[[Any, Any], Any], x: Any, parameter: Any) -> Any:
    """`function(x, parameter)`, even if `x` is ragged and the function takes only dense tensors."""
    return tensorflow_kernel.elementwise(function, x, parameter) if ON_TENSORFLOW else function(x, parameter)


def known_value(tensor: Any) -> np.ndarray | None:
    """A tensor's value, or None if it is being traced."""
    if ON_TENSORFLOW:
        return tensorflow_kernel.known_value(tensor)
    try:
        return ops.convert_to_numpy(tensor)
    except (TypeError, RuntimeError):  # JAX raises the first, and PyTorch the second.
        return None
