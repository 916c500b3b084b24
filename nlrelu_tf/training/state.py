"""All of a run that lives in TensorFlow."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

_REPLICA_SEED_STRIDE = 7919
_OTHER_STREAMS = 1 << 20


class State:
    """The model's variables, and any others that its traced steps use: optimisers', metrics' and random generators'.

    It must be made before the first step, since it notes the values that the others start from.
    """

    def __init__(self, model: keras.Model, steps: Sequence[Any], strategy: Any):
        self._strategy = strategy
        own = [variable.value for variable in model.variables]
        known = {id(copy) for variable in own for copy in self._copies(variable)}
        # A graph lists its variables in no fixed order, but captures them in the order of use.
        used = {
            id(copy.handle): copy for step in steps for variable in step.variables for copy in self._copies(variable)
        }
        captured = {
            id(handle): used[id(handle)] for step in steps for handle in step.captured_inputs if id(handle) in used
        }
        others = [copy for copy in captured.values() if id(copy) not in known]
        self._variables = [*(copy for variable in own for copy in self._copies(variable)), *others]
        self._own_streams = [variable for variable in own if is_stream(variable)]
        containers = {id(container): container for container in map(strategy.extended.value_container, others)}
        self._other_streams = [variable for variable in containers.values() if is_stream(variable)]
        # Most are an optimiser's zeros, which need no copy.
        self._first_values = [(copy, value if (value := copy.numpy()).any() else None) for copy in others]

    def restart(self, seed: int) -> None:
        """Call it after the model's own variables have been seeded."""
        for variable, value in self._first_values:
            variable.assign(tf.zeros(variable.shape, variable.dtype) if value is None else value)
        for place, stream in enumerate(self._other_streams):
            start = np.random.SeedSequence([seed, _OTHER_STREAMS + place]).generate_state(1)[0] >> 2
            stream.assign([start, 0])
        if self._strategy.num_replicas_in_sync > 1:
            # Replicas mirror a seed, and would otherwise all draw the same dropout mask.
            numbers = self._strategy.experimental_distribute_values_from_function(lambda c: c.replica_id_in_sync_group)
            for stream in (*self._own_streams, *self._other_streams):
                for copy, number in zip(self._copies(stream), self._copies(numbers), strict=True):
                    copy.assign_add([_REPLICA_SEED_STRIDE * int(number), 0])

    def read(self) -> list[np.ndarray]:
        return [variable.numpy() for variable in self._variables]

    def write(self, arrays: Sequence[np.ndarray]) -> bool:
        """Whether `arrays` fit. Those from another number of replicas don't."""
        if [array.shape for array in arrays] != [tuple(variable.shape) for variable in self._variables]:
            return False
        for variable, array in zip(self._variables, arrays, strict=True):
            variable.assign(array)
        return True

    def _copies(self, value: Any) -> tuple[Any, ...]:
        return self._strategy.experimental_local_results(value)


def is_stream(variable: Any) -> bool:
    return "seed_generator_state" in variable.name
