"""Tells what a model has learned from what is still as it was drawn, and decides which weights a study keeps."""

import enum
import hashlib
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from nlrelu_tf.errors import InputError, one_of
from nlrelu_tf.internals.snapshot import Snapshot
from nlrelu_tf.internals.variables import own_weights, parameters_of
from nlrelu_tf.models.initializers import find_initializers
from nlrelu_tf.models.inspection import addresses, is_stock
from nlrelu_tf.models.seeding import Initializer, seeded

# How often an untrained weight may be taken for a trained one.
_FALSE_ALARM = 1e-9
_SAMPLE = 20_000
_MOST_DRAWS = 8


class _Evidence(enum.Enum):
    UNTOUCHED = "equal to what its initialiser gives"
    CHANGED = "not from its initialiser"
    PLAUSIBLE = "could be a draw from its initialiser"
    UNKNOWN = "has no initialiser to compare with"


@dataclass(frozen=True)
class _Weight:
    number: int
    layer: keras.Layer
    variable: keras.Variable
    value: np.ndarray
    initializer: Initializer | None


@dataclass(frozen=True)
class Start:
    """How each run of a study starts.

    Attributes:
        fresh: The numbers, in the model's snapshot, of the weights that are drawn for each seed. The rest are kept.
        identity: A hash of the kept values, and of how the others are drawn.
        notes: The same, in words.
    """

    fresh: frozenset[int]
    identity: str
    notes: list[str]


def choose_start(snapshot: Snapshot, parts: list[Any], name: str, choice: str | None, was_fitted: bool) -> Start:
    """`parts` are the objects of a copy of the snapshot, and `choice` is the option `weights`."""
    choice = None if choice is None else one_of("weights", choice, ("keep", "reset"))
    weights = _weights_of(snapshot, parts)
    free = [weight for weight in weights if not _is_fixed(weight)]
    learned = _find_learned(free, was_fitted)
    trainable = [weight for weight in free if weight.variable.trainable]
    if choice is None and _is_trained_throughout(trainable, learned):
        raise InputError(
            f"{name} looks trained throughout, so say what to do with its weights.\n"
            'weights="keep" fine-tunes them: is another activation worth switching to, in this trained model?\n'
            'weights="reset" draws new ones for each seed: which activation trains this architecture better?'
        )
    unknown = [weight for weight in free if weight.initializer is None]
    stuck = [weight.variable.path for weight in unknown if weight.number in learned and weight.variable.trainable]
    if choice == "reset" and stuck:
        raise InputError(
            f"weights='reset' can't tell how {stuck[0]!r} started, as its layer can't be made again. Give that layer "
            "a get_config, or make the weight in its build, or give the model before it is trained."
        )
    kept = set() if choice == "reset" else learned
    fresh = frozenset(weight.number for weight in free if weight.initializer and weight.number not in kept)
    digest = hashlib.sha256()
    for weight in weights:
        digest.update(f"{weight.variable.trainable} {weight.value.shape}".encode())
        digest.update(_describe_draw(weight) if weight.number in fresh else _bytes_of(weight.value))
    groups = {
        "Keeps the weights that are frozen or adapted in": [weight for weight in weights if _is_fixed(weight)],
        "Each run starts from the trained weights of": [weight for weight in free if weight.number in kept],
        "Discards the trained weights of": [weight for weight in free if weight.number in learned - kept],
        "Found no initialiser, so each run starts from the present weights of": [
            weight for weight in unknown if weight.number not in learned
        ],
    }
    notes = [f"{text} {_layers_of(group)}." for text, group in groups.items() if group]
    redrawn = [weight for weight in trainable if weight.number in fresh]
    if notes and redrawn:
        notes.append(f"Each seed draws new weights for {_layers_of(redrawn)}.")
    return Start(fresh, digest.hexdigest(), notes)


def _layers_of(weights: list[_Weight]) -> str:
    names = [layer.name for layer in dict.fromkeys(weight.layer for weight in weights)]
    return f"{len(names)} layer(s): {', '.join(names[:3])}{' and others' if len(names) > 3 else ''}"


def _weights_of(snapshot: Snapshot, parts: list[Any]) -> list[_Weight]:
    numbers = {id(part): number for number, part in enumerate(parts)}
    initializers = find_initializers(snapshot)
    found: dict[int, _Weight] = {}
    for layer in (item for item in addresses(parts[0]) if isinstance(item, keras.Layer)):
        for variable in own_weights(layer):
            number = numbers[id(variable)]
            initializer = initializers.get(number)
            if initializer is not None and not _is_repeatable(initializer, variable):
                initializer = None
            found.setdefault(number, _Weight(number, layer, variable, snapshot.values[number], initializer))
    return list(found.values())


def _is_fixed(weight: _Weight) -> bool:
    """Whether it is frozen, adapted or a constant. Running statistics are none of these."""
    layer = weight.layer
    if weight.variable.trainable and layer.trainable:
        return False
    if not layer.trainable or hasattr(layer, "adapt") or layer.quantization_mode:
        return True
    was_frozen = any(weight.variable is parameter for parameter in parameters_of(layer))
    return was_frozen or not (is_stock(layer) or layer.trainable_weights) or weight.initializer is None


def _find_learned(weights: list[_Weight], was_fitted: bool) -> set[int]:
    """A random kernel can't say whether it was trained a little, but the bias beside it, which began at 0, can."""
    evidence = {weight.number: _examine(weight) for weight in weights}
    groups = defaultdict(list)
    for weight in weights:
        if weight.variable.trainable:
            groups[weight.layer, weight.variable.name.startswith("lora_")].append(weight.number)
    verdicts: list[bool | None] = []
    for numbers in groups.values():
        found = {evidence[number] for number in numbers}
        verdicts.append(True if _Evidence.CHANGED in found else False if _Evidence.UNTOUCHED in found else None)
    learned = {number for number, found in evidence.items() if found is _Evidence.CHANGED}
    for place, numbers in enumerate(groups.values()):
        # A layer that can't tell goes with the next that can, such as its BatchNorm, or else with the one before.
        near = (verdict for verdict in [*verdicts[place:], *reversed(verdicts[:place])] if verdict is not None)
        if next(near, was_fitted):
            learned.update(number for number in numbers if evidence[number] is not _Evidence.UNTOUCHED)
    return learned


def _is_trained_throughout(trainable: list[_Weight], learned: set[int]) -> bool:
    groups: dict[Any, bool] = defaultdict(bool)
    for weight in trainable:
        groups[weight.layer, weight.variable.name.startswith("lora_")] |= weight.number in learned
    return bool(groups) and all(groups.values())


def _draw(initializer: Initializer, variable: keras.Variable) -> np.ndarray:
    values = initializer(tuple(variable.shape), dtype=variable.dtype)
    return np.asarray(keras.ops.convert_to_numpy(keras.ops.convert_to_tensor(values, variable.dtype)))


def _is_stock_initializer(initializer: Any) -> bool:
    return isinstance(initializer, keras.Initializer) and is_stock(initializer)


def _is_repeatable(initializer: Initializer, variable: keras.Variable) -> bool:
    """One that has a generator of its own would unpair the runs."""
    if _is_stock_initializer(initializer):
        return True
    try:
        first, second = (_draw(seeded(initializer, 0), variable) for _ in range(2))
        return np.array_equal(first, second)
    except Exception:  # It may need what its layer had while it was first built.
        return False


def _examine(weight: _Weight) -> _Evidence:
    initializer, variable = weight.initializer, weight.variable
    if initializer is None:
        return _Evidence.UNKNOWN
    is_stock_one = _is_stock_initializer(initializer) and isinstance(getattr(initializer, "seed", 0), int)
    # A live layer's initialiser still has the seed that it drew with.
    first = _draw(initializer if is_stock_one else seeded(initializer, 0), variable)
    if np.array_equal(first, weight.value):
        return _Evidence.UNTOUCHED
    if is_stock_one and not hasattr(initializer, "seed"):
        return _Evidence.CHANGED
    count = min(_MOST_DRAWS, _SAMPLE // max(first.size, 1))
    draws = [first, *(_draw(seeded(initializer, seed), variable) for seed in range(1, count + 1 + (not is_stock_one)))]
    if len(draws) > 1 and np.array_equal(draws[0], draws[1]):
        return _Evidence.CHANGED
    return _Evidence.PLAUSIBLE if _could_be_drawn(weight.value, np.stack(draws)) else _Evidence.CHANGED


def _could_be_drawn(values: np.ndarray, draws: np.ndarray) -> bool:
    """Training soon takes some values beyond the limits of a uniform or truncated draw, and later changes its shape."""
    from scipy import stats

    values, draws = values.astype("float32").ravel(), draws.astype("float32").ravel()
    beyond = np.count_nonzero(~(np.abs(values) <= np.abs(draws).max()))
    if (values.size / (values.size + draws.size)) ** beyond < _FALSE_ALARM:
        return False
    samples = (each[:: -(-each.size // _SAMPLE)] for each in (values, draws))
    return not stats.ks_2samp(*samples, method="asymp").pvalue < _FALSE_ALARM


def _describe_draw(weight: _Weight) -> bytes:
    initializer: Any = weight.initializer
    if _is_stock_initializer(initializer) and hasattr(initializer, "seed"):
        settings = {name: value for name, value in vars(initializer).items() if "seed" not in name}
        return f"{type(initializer).__name__} {sorted(settings.items())}".encode()
    return _bytes_of(_draw(seeded(initializer, 0), weight.variable))


def _bytes_of(value: np.ndarray) -> bytes:
    return repr(value.tolist()).encode() if value.dtype == object else value.tobytes()
