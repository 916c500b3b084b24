"""Initial weights that depend on a seed and a layer's place, and on nothing else."""

import copy
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras.src.random.seed_generator import global_seed_generator

from nlrelu_tf.models.inspection import all_layers, is_stock, trace


def build_unallocated(build: Callable[[], keras.Model]) -> keras.Model:
    """Builds a model whose variables have shapes and initialisers, but no values yet."""
    with keras.StatelessScope(initialize_variables=False):
        return build()


def is_random_state(variable: keras.Variable) -> bool:
    return variable.name == "seed_generator_state"


class SeededModel:
    """A model that can start afresh from any seed without being built or traced again.

    A global seed can't pair runs: an activation with weights or randomness would shift every later layer's draw.
    Here each variable's seed comes from the run's seed and its place among the variables outside activations.
    """

    def __init__(self, build: Callable[[], keras.Model], seed: int, is_activation: Callable[[Any], bool]):
        self.model = build_unallocated(build)
        # Keras forgets an initialiser once it has run, and has no public way to ask for it before.
        self._initializers = {id(variable): variable._initializer for variable in self.model.variables}
        inside = {id(v) for layer in all_layers(self.model) if is_activation(layer) for v in layer.variables}
        self._variables = sorted(self.model.variables, key=lambda variable: id(variable) in inside)
        for place, variable in enumerate(self._variables):
            if variable._initializer is not None:
                variable._initializer = self._seeded(variable, seed, place)
        with keras.StatelessScope():  # Leaving this scope gives the variables their values.
            pass
        if not all(layer.built for layer in all_layers(self.model)):
            trace(self.model)
        self._constants = [(v, v.numpy()) for v in self.model.variables if self._initializers.get(id(v)) is None]

    def reseed(self, seed: int) -> None:
        for place, variable in enumerate(self._variables):
            if self._initializers[id(variable)] is not None:
                variable.assign(self._seeded(variable, seed, place)(variable.shape, dtype=variable.dtype))
        for variable, value in self._constants:
            variable.assign(value)

    def _seeded(self, variable: keras.Variable, seed: int, place: int) -> Callable[..., Any]:
        own_seed = int(np.random.SeedSequence([seed, place]).generate_state(1)[0] >> 2)
        if is_random_state(variable):
            return lambda shape, dtype: keras.ops.convert_to_tensor([own_seed, 0], dtype)
        initializer = copy.copy(self._initializers[id(variable)])
        if hasattr(initializer, "seed"):
            initializer.seed = own_seed
        if isinstance(initializer, keras.Initializer) and is_stock(initializer):
            return initializer

        def draw(shape: Any, dtype: Any) -> Any:
            # A custom initialiser may draw from any global generator.
            stream = [(global_seed_generator().state, [own_seed, 0])]
            with global_seed(own_seed), keras.StatelessScope(stream, initialize_variables=False):
                return initializer(shape, dtype=dtype)

        return draw


@contextmanager
def global_seed(seed: int) -> Iterator[None]:
    """Seeds Python's generator, from which Keras takes default seeds, and NumPy's, then puts both back."""
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
