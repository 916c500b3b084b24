"""Initial weights that depend on a seed and a variable's place, and on nothing else."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from nlrelu_tf.internals.seeds import global_seed
from nlrelu_tf.internals.snapshot import stored_value
from nlrelu_tf.internals.variables import allocate, initializer_of, set_initializer
from nlrelu_tf.models.inspection import is_stock, refresh_state

Initializer = Callable[..., Any]


def is_random_state(variable: keras.Variable) -> bool:
    return variable.name == "seed_generator_state"


def seeded(initializer: Initializer, seed: int) -> Initializer:
    """An initialiser that draws from `seed`, even if it had a seed of its own."""
    if isinstance(initializer, functools.partial) and initializer.func is stored_value:
        return initializer
    initializer = copy.copy(initializer)
    if hasattr(initializer, "seed"):
        initializer.seed = seed
    if isinstance(initializer, keras.Initializer) and is_stock(initializer):
        return initializer

    def draw(shape: Any, dtype: Any) -> Any:
        with global_seed(seed):  # A custom initialiser may draw from any global generator.
            return initializer(shape, dtype=dtype)

    return draw


class SeededModel:
    """A model that can start afresh from any seed without being built or traced again.

    A global seed can't pair runs: an activation with weights or randomness would shift every later layer's draw.
    Here each variable's seed comes from the run's seed and its place among the variables outside activations.

    Attributes:
        model: The model.
        studied: The activation layers that were put in.
    """

    def __init__(self, model: keras.Model, studied: list[keras.Layer], seed: int, places: Sequence[keras.Variable]):
        """Allocates the model's variables. `places` has those that don't depend on the activation, in a fixed order."""
        self.model, self.studied = model, studied
        ordered = {id(variable): variable for variable in (*places, *model.variables)}
        present = set(map(id, model.variables))
        self._starts = [
            (place, variable, initializer_of(variable) or functools.partial(stored_value, variable.numpy()))
            for place, variable in enumerate(ordered.values())
            if id(variable) in present
        ]
        for variable, initializer in self._initializers(seed):
            if initializer_of(variable) is not None:
                set_initializer(variable, initializer)
            else:
                variable.assign(initializer(variable.shape, dtype=variable.dtype))
        allocate(model.variables)
        refresh_state(model)

    def reseed(self, seed: int) -> None:
        """Starts the weights and the dropout streams afresh, in place, and restores the weights that are kept."""
        for variable, initializer in self._initializers(seed):
            variable.assign(initializer(tuple(variable.shape), dtype=variable.dtype))

    def _initializers(self, seed: int) -> list[tuple[keras.Variable, Initializer]]:
        found = []
        for place, variable, initializer in self._starts:
            own_seed = int(np.random.SeedSequence([seed, place]).generate_state(1)[0] >> 2)
            if is_random_state(variable):
                initializer = functools.partial(stored_value, np.array([own_seed, 0]))
            found.append((variable, seeded(initializer, own_seed)))
        return found
