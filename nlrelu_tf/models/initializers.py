"""Finds the initialisers of a built model's weights, which Keras drops once they have run."""

import functools
import inspect
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from typing import Any

import keras

from nlrelu_tf.internals.snapshot import Snapshot
from nlrelu_tf.internals.variables import initializer_of, own_weights, unallocated, unlocked
from nlrelu_tf.models.inspection import all_layers
from nlrelu_tf.models.seeding import Initializer

_Remake = Callable[[keras.Layer], list[keras.Variable]]


def find_initializers(snapshot: Snapshot) -> dict[int, Initializer]:
    """By each weight's number in the snapshot. A weight is missing if its layer can't be made again."""
    scratch = snapshot.load()
    numbers = {id(part): number for number, part in enumerate(scratch.parts)}
    owners = [(layer, own_weights(layer)) for layer in all_layers(scratch.root)]
    found: dict[int, Initializer] = {}
    for layer, weights in owners:
        for remake in (_build_again, _load_from_config, _construct_again):
            missing = [weight for weight in weights if numbers[id(weight)] not in found]
            if missing:
                found |= {numbers[id(weight)]: start for weight, start in _match(layer, missing, remake)}
    return found


def _match(layer: keras.Layer, weights: list[keras.Variable], remake: _Remake) -> list[tuple[Any, Initializer]]:
    """Pairs each weight with one of its shape and name that the layer makes again."""
    for scope in (unallocated, nullcontext):  # A variable that is made from an array can't wait for its value.
        try:
            with scope(), warnings.catch_warnings(action="ignore"):
                remade = remake(layer)
            break
        except Exception:  # The user's code may fail in any way when it runs twice.
            remade = []
    starts = defaultdict(list)
    for place, weight in enumerate(remade):
        starts[_signature(weight)].append(initializer_of(weight) or functools.partial(_remade, remake, layer, place))
    return [(weight, starts[_signature(weight)].pop(0)) for weight in weights if starts[_signature(weight)]]


def _signature(weight: keras.Variable) -> tuple[Any, ...]:
    # Keras numbers the names that it makes up.
    return weight.name.rstrip("0123456789_"), tuple(weight.shape), weight.dtype


def _remade(remake: _Remake, layer: keras.Layer, place: int, shape: Any, dtype: Any = None) -> Any:
    return keras.ops.convert_to_tensor(remake(layer)[place].numpy(), dtype)


def _build_again(layer: keras.Layer) -> list[keras.Variable]:
    before = {id(weight) for weight in own_weights(layer)}
    with ExitStack() as stack:
        for inner in all_layers(layer):
            stack.enter_context(unlocked(inner))
        vars(layer).update(built=False, lora_enabled=False)
        # The class's method, as the layer's own would lock it again.
        type(layer).build(layer, **layer._build_shapes_dict)
    made = [weight for weight in own_weights(layer) if id(weight) not in before]
    for weight in made:
        layer._tracker.untrack(weight)
    return made


def _load_from_config(layer: keras.Layer) -> list[keras.Variable]:
    return own_weights(type(layer).from_config(layer.get_config()))


def _construct_again(layer: keras.Layer) -> list[keras.Variable]:
    """For a layer without a working config, from the arguments that Keras noted, or attributes with their names."""
    known = {**vars(layer), **getattr(layer._auto_config, "config", {})}
    names = list(inspect.signature(type(layer).__init__).parameters)[1:]
    return own_weights(type(layer)(**{name: known[name] for name in names if name in known}))
