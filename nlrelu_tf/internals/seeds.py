"""Seeding the global generators for a while."""

import random
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import keras
import numpy as np

from nlrelu_tf.internals.variables import global_attribute


@contextmanager
def global_seed(seed: int) -> Iterator[None]:
    """Seeds the generators of Python, NumPy, Keras and TensorFlow, then puts them back."""
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    backend_seed = _tensorflow_seed(seed) if keras.backend.backend() == "tensorflow" else nullcontext()
    try:
        # Keras makes its generator again when it needs one, with a seed from Python's.
        with global_attribute("global_seed_generator", None), backend_seed:
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


@contextmanager
def _tensorflow_seed(seed: int) -> Iterator[None]:
    import tensorflow as tf
    from tensorflow.python.eager import context

    before = context.global_seed()
    tf.random.set_seed(seed)
    try:
        yield
    finally:
        tf.random.set_seed(before)
