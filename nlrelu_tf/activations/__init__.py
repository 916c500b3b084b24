"""NLReLU and its rivals."""

# The first import of Keras imports this folder's layers, so it must not happen halfway through one of their modules.
import keras  # noqa: F401
