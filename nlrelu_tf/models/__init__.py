"""Any Keras model: finding its activations, copying, replacing, seeding and identity."""

# The first import of Keras imports some of this folder, so it must not happen halfway through one of its modules.
import keras  # noqa: F401
