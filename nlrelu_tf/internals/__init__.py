"""Copying and hashing what Keras and TensorFlow make, for which they have no public means."""

# The first import of Keras imports some of this folder, so it must not happen halfway through one of its modules.
import keras  # noqa: F401
