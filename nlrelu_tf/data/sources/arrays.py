"""Arrays and DataFrames, and tuples and dicts of them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nlrelu_tf.data.assembly import Sizes, Weights, assemble
from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.data.inputs import join, join_inputs, read_numbers
from nlrelu_tf.data.nests import Nest, leaves, map_nest, named_leaves
from nlrelu_tf.data.targets import Targets, join_targets, read_target
from nlrelu_tf.errors import InputError

SUFFIXES = ("", "_val", "_test")
# A longer tuple is a sequence of examples, as from zip(*pairs).
_MOST_INPUTS = 16


class Split(NamedTuple):
    x: Any = None
    y: Any = None
    weight: Any = None


def load_arrays(name: str, training: Split, validation: Split, test: Split) -> Dataset:
    given = _given_splits(training, validation, test)
    is_own_target = all(split.y is split.x for split in given.values())
    inputs = _match_columns({f"x{suffix}": _as_nest(split.x) for suffix, split in given.items()})
    is_table = _is_frame(inputs["x"]) and not is_own_target and not all(map(_is_plain_frame, inputs.values()))
    if not is_table:
        inputs = _read_each(read_numbers, inputs)
    counts = {suffix: _count(inputs[f"x{suffix}"], f"x{suffix}") for suffix in given}
    sizes = Sizes(*(counts.get(suffix, 0) for suffix in SUFFIXES))
    targets = Targets(None) if is_own_target else _read_targets(given, counts)
    weights = read_weights({suffix: split.weight for suffix, split in given.items()}, counts)
    if is_table or (_is_frame(training.x) and not is_own_target):
        from nlrelu_tf.data.sources import tables

        if is_table:
            return tables.load_frames(name, list(inputs.values()), targets, sizes, weights)
        tables.refuse_target_among_inputs(training.x, targets)
    x = _join_each(join_inputs, inputs)
    return assemble(name, x, Targets(x) if is_own_target else targets, sizes, weights)


def _given_splits(*splits: Split) -> dict[str, Split]:
    given = {}
    for suffix, split in zip(SUFFIXES, splits, strict=True):
        if suffix and all(part is None for part in split):
            continue
        if split.x is None or (split.y is None) != (splits[0].y is None):
            missing = f"x{suffix}" if split.x is None else f"y{suffix}" if split.y is None else "y"
            raise InputError(f"x{suffix} and y{suffix} go together, but {missing} is missing.")
        given[suffix] = split
    return given


def _as_nest(values: Any) -> Nest:
    if isinstance(values, Mapping):
        return {key: _as_nest(part) for key, part in values.items()} or []
    if not isinstance(values, tuple):
        return values
    are_several = 0 < len(values) <= _MOST_INPUTS and not any(part is None or np.isscalar(part) for part in values)
    return tuple(map(_as_nest, values)) if are_several else list(values)


def _is_frame(values: Any) -> bool:
    return hasattr(values, "columns") and hasattr(values, "reindex")


def _is_plain_frame(frame: Any) -> bool:
    """Whether it is just a matrix of numbers, which a model takes as it is."""
    return not _is_frame(frame) or (
        all(kind.kind in "biuf" for kind in frame.dtypes) and not frame.isna().any(axis=None)
    )


def _match_columns(splits: dict[str, Nest], *, may_lack: bool = False) -> dict[str, Nest]:
    """Checks that the splits have the same parts, and puts DataFrames' columns in the first split's order."""
    (first_name, first), *others = splits.items()

    def match(name: str, model: Any, frame: Any) -> Any:
        if not (_is_frame(model) and _is_frame(frame)) or model.columns.equals(frame.columns):
            return frame
        extra, absent = frame.columns.difference(model.columns), model.columns.difference(frame.columns)
        if len(extra) or (len(absent) and not may_lack) or model.columns.has_duplicates or frame.columns.has_duplicates:
            odd = [*extra, *absent] or [*frame.columns[frame.columns.duplicated()]]
            raise InputError(f"{name} and {first_name} must have the same columns, each once, but see {odd[:10]}.")
        return frame.reindex(columns=model.columns, fill_value=model.dtypes.iloc[0].type(0) if may_lack else None)

    matched = {first_name: first}
    for name, nest in others:
        parts, first_parts = ([place for place, _ in named_leaves(each)] for each in (nest, first))
        if parts != first_parts:
            found = (", ".join(place for place, _ in named_leaves(splits[each], each)) for each in (first_name, name))
            raise InputError("The splits must have the same parts. Received: {} but {}.".format(*found))
        matched[name] = map_nest(lambda model, frame, name=name: match(name, model, frame), first, nest)
    return matched


def _names(nest: Nest, name: str) -> Nest:
    """The nest with each array's name in its place."""
    if isinstance(nest, dict):
        return {key: _names(part, f"{name}[{key!r}]") for key, part in nest.items()}
    return tuple(_names(part, f"{name}[{i}]") for i, part in enumerate(nest)) if isinstance(nest, tuple) else name


def _read_each(read: Callable[[Any, str], np.ndarray], splits: dict[str, Nest]) -> dict[str, Nest]:
    return {name: map_nest(read, nest, _names(nest, name)) for name, nest in splits.items()}


def _join_each(join_splits: Callable[[dict[str, np.ndarray]], np.ndarray], splits: dict[str, Nest]) -> Nest:
    """Joins each input or output with its like in the other splits."""
    count, names = len(splits), [_names(nest, name) for name, nest in splits.items()]
    return map_nest(
        lambda *parts: join_splits(dict(zip(parts[count:], parts[:count], strict=True))), *splits.values(), *names
    )


def _count(nest: Nest, name: str) -> int:
    counts = {place: len(array) for place, array in named_leaves(nest, name)}
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{place} has {count:,}" for place, count in counts.items())
        raise InputError(f"The parts of {name} must have equally many examples, but {listed}.")
    if not any(counts.values()):
        raise InputError(f"{name} is empty.")
    return len(leaves(nest)[0])


def _read_targets(given: dict[str, Split], counts: dict[str, int]) -> Targets:
    first = given[""].y
    if first is None:
        return Targets(None)
    # pandas.get_dummies gives a split no column for a class that it lacks.
    are_dummies = _is_frame(first) and first.shape[1] > 1 and bool(first.isin((0, 1)).all(axis=None))
    outputs = _match_columns({f"y{suffix}": _as_nest(split.y) for suffix, split in given.items()}, may_lack=are_dummies)
    is_single = not isinstance(outputs["y"], tuple | dict)
    outputs = _read_each(read_target if is_single else read_numbers, outputs)
    for suffix, count in counts.items():
        if (labels := _count(outputs[f"y{suffix}"], f"y{suffix}")) != count:
            hint = " Give several inputs or outputs as a tuple or dict." if min(count, labels) <= _MOST_INPUTS else ""
            raise InputError(f"x{suffix} has {count:,} examples but y{suffix} has {labels:,} labels.{hint}")
    if not is_single:
        return Targets(_join_each(join, outputs))
    targets = join_targets(outputs)
    return replace(targets, classes=tuple(map(str, first.columns))) if targets.one_hot and are_dummies else targets


def read_weights(given: dict[str, Any], counts: dict[str, int]) -> Weights | None:
    """From the weights and sizes of the splits, by suffix. A split without weights gets ones."""
    read = {suffix: read_numbers(w, f"sample_weight{suffix}") for suffix, w in given.items() if w is not None}
    if not read:
        return None
    for suffix, weight in read.items():
        if len(weight) != counts[suffix]:
            raise InputError(
                f"x{suffix} has {counts[suffix]:,} examples but sample_weight{suffix} has {len(weight):,}."
            )
        if weight.min() < 0 or not weight.any():
            raise InputError(f"sample_weight{suffix} must have no negative weight, and at least one above 0.")
    shape = next(iter(read.values())).shape[1:]
    ones = {suffix: np.broadcast_to(np.float32(1), (count, *shape)) for suffix, count in counts.items()}
    values = join({f"sample_weight{suffix}": weight for suffix, weight in (ones | read).items()}, np.dtype(np.float32))
    return Weights(values[:, 0] if shape == (1,) else values, "_test" in read)
