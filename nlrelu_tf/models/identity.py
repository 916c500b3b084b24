"""What a model computes, as a hash."""

from nlrelu_tf.internals.fingerprint import fingerprint

__all__ = ["fingerprint"]
