"""What a Keras loss says about the task."""

import inspect
from typing import Any

import keras
import tensorflow as tf

from nlrelu_tf.errors import InputError

UNGUARDED = "unguarded"
# The first match counts.
_KINDS = {
    "sparse": ("sparsecategorical",),
    "one_hot": ("categorical", "kld", "kullback"),
    "binary": ("binary", "hinge"),
    "values": ("mean", "huber", "logcosh", "poisson", "cosine"),
}


def unguarded(y: Any, logits: Any) -> Any:
    """The bare logarithm of the softmax, as in much TensorFlow 1 code. It is NaN once a probability rounds to 0."""
    return -tf.reduce_sum(tf.one_hot(tf.cast(y, tf.int32), logits.shape[1]) * tf.math.log(tf.nn.softmax(logits)), 1)


def get_loss(identifier: Any) -> Any:
    if identifier == UNGUARDED:
        return unguarded
    # Keras settles these two by the shapes that it is given.
    if not isinstance(identifier, str) or identifier in ("crossentropy", "ce"):
        return identifier
    try:
        return keras.losses.get(identifier)
    except (ValueError, TypeError):
        raise InputError(
            f"loss must be a Keras loss or its name, such as 'huber'. Received: loss={identifier!r}"
        ) from None


def loss_kind(loss: Any) -> str | None:
    """The targets that one of Keras's losses takes: `sparse`, `one_hot`, `binary` or `values`. None for any other."""
    loss = get_loss(loss)
    if loss is unguarded or isinstance(loss, str):
        return "sparse"
    # A subclass of one of Keras's losses takes the same targets.
    origins = [loss] if inspect.isfunction(loss) else type(loss).__mro__
    names = [item.__name__.replace("_", "").lower() for item in origins if item.__module__.startswith("keras.")]
    return next((kind for kind, words in _KINDS.items() if any(word in name for word in words for name in names)), None)


def takes_logits(loss: Any) -> bool | None:
    """None if the loss doesn't say."""
    loss = get_loss(loss)
    if loss is unguarded or "hinge" in loss_name(loss):
        return True
    if hasattr(loss, "from_logits"):
        return bool(loss.from_logits)
    return False if loss_kind(loss) in ("sparse", "one_hot", "binary") else None


def loss_name(loss: Any) -> str:
    def name(part: Any) -> str:
        return part if isinstance(part, str) else getattr(part, "name", getattr(part, "__name__", type(part).__name__))

    return ", ".join(name(part) for part in keras.tree.flatten(loss) if part is not None)
