"""Variables that have a shape and an initialiser, but no value yet."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
from keras.src.backend.common import global_state


@contextmanager
def global_attribute(name: str, value: Any) -> Iterator[None]:
    """Gives a piece of Keras's state in this thread another value, for a while."""
    before = global_state.get_global_attribute(name)
    global_state.set_global_attribute(name, value)
    try:
        yield
    finally:
        global_state.set_global_attribute(name, before)


@contextmanager
def unallocated() -> Iterator[None]:
    """Variables made here wait for `allocate`. Until then they remember their initialisers, which Keras then drops."""
    # Keras would otherwise allocate them when any other stateless scope ends.
    with global_attribute("uninitialized_variables", []), keras.StatelessScope(initialize_variables=False):
        yield


def initializer_of(variable: keras.Variable) -> Any:
    """None once the variable has a value."""
    return variable._initializer


def set_initializer(variable: keras.Variable, initializer: Any) -> None:
    variable._initializer = initializer


def allocate(variables: Iterable[keras.Variable]) -> None:
    with global_attribute("stateless_scope", None):
        for variable in variables:
            if variable._value is None:
                variable._deferred_initialize()


def own_weights(layer: keras.Layer) -> list[keras.Variable]:
    """A layer's weights, without those of the layers inside it."""
    return [*layer._trainable_variables, *layer._non_trainable_variables]


def parameters_of(layer: keras.Layer) -> list[keras.Variable]:
    """The own weights that were made to be trained, even if they have since been frozen."""
    return list(layer._trainable_variables)


@contextmanager
def unlocked(layer: keras.Layer) -> Iterator[None]:
    """Lets a built layer take new weights and layers."""
    was_locked, layer._tracker.locked = layer._tracker.locked, False
    try:
        yield
    finally:
        layer._tracker.locked = was_locked
