"""Targets in the forms that people have them. Those that can be read as one class per example are numbered."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nlrelu_tf.data.inputs import join, kept_type, read_numbers
from nlrelu_tf.data.nests import Nest
from nlrelu_tf.data.storage import pieces
from nlrelu_tf.errors import InputError

# What NumPy and pandas make of a missing label when they turn labels into strings.
_MISSING = ("nan", "<NA>", "")
_FEW_CLASSES = 20
_RARE = 5
_LARGEST_EXACT = 2**53


@dataclass(frozen=True)
class Targets:
    """The targets of all splits, end to end. The attributes are those of `Dataset`."""

    y: Nest
    classes: tuple[str, ...] = ()
    class_values: np.ndarray | None = None
    one_hot: bool = False


def read_target(values: Any, name: str) -> np.ndarray:
    """One output's targets in one split, as numbers or strings."""
    try:
        y = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} must have one shape for all examples: {error}") from error
    if y.dtype == object and y.ndim:
        for index, label in enumerate(y.flat):
            if not isinstance(label, str | bytes | int | float | np.generic) or label != label:
                raise _missing(name, np.unravel_index(index, y.shape)[0], label)
        y = np.array(y.tolist())
    if y.dtype.kind not in "US":
        return read_numbers(y, name)
    if not _is_one_per_example(y):
        raise InputError(f"{name} holds strings, so it must have one label for each example. Its shape is {y.shape}.")
    y = (np.char.decode(y, "utf-8", "backslashreplace") if y.dtype.kind == "S" else y).ravel()
    if (missing := np.flatnonzero(np.isin(y, _MISSING))).size:
        raise _missing(name, missing[0], str(y[missing[0]]))
    return y


def _missing(name: str, example: Any, label: Any) -> InputError:
    return InputError(f"{name} has a missing or unusable label in example {example}: {label!r}")


def join_targets(splits: dict[str, np.ndarray]) -> Targets:
    """From what `read_target` gave for each split of a single output."""
    return as_classes(splits) or Targets(join(splits))


def as_classes(splits: dict[str, np.ndarray]) -> Targets | None:
    """None unless the targets can be read as one class for each example."""
    (first_name, first), *others = splits.items()
    for name, y in others:
        if (y.dtype.kind == "U") != (first.dtype.kind == "U"):
            raise InputError(f"The labels in {name} and {first_name} must both be numbers or both be strings.")
    if first.dtype.kind == "U":
        names, numbers = np.unique(np.concatenate(list(splits.values())), return_inverse=True)
        return Targets(numbers.astype(np.int32), tuple(names.tolist()))
    return _number_classes(splits) if all(_is_one_hot(y) or _is_whole(y) for y in splits.values()) else None


def read_labels(values: Any, name: str) -> np.ndarray:
    """The output that stands for each example's class: a whole number as it is, or a string's place among all."""
    targets = as_classes({name: read_target(values, name)})
    if targets is None:
        raise InputError(f"{name} must be one class for each example: whole numbers, strings or one-hot rows.")
    return targets.y if targets.class_values is None else targets.class_values.ravel()[targets.y].astype(np.int64)


def _number_classes(splits: dict[str, np.ndarray]) -> Targets:
    widths = {name: y.shape[1] for name, y in splits.items() if not _is_one_per_example(y)}
    if len(set(widths.values())) > 1:
        counts = " but ".join(f"{name} has {width}" for name, width in widths.items())
        raise InputError(
            f"The one-hot labels differ in their columns: {counts}. Encode all splits together, or give the labels "
            "themselves."
        )
    labels = np.concatenate([y.argmax(axis=1) if name in widths else y.ravel() for name, y in splits.items()])
    labels = labels.astype(np.int64)
    if widths:
        width = max(widths.values())
        if labels.min() < 0 or labels.max() >= width:
            raise InputError(f"Beside one-hot labels of {width} columns, the others must run from 0 to {width - 1}.")
        return Targets(labels.astype(np.int32), tuple(map(str, range(width))), one_hot=True)
    values = np.unique(labels)
    as_given = values.astype(kept_type(*(y.dtype for y in splits.values())))
    as_given = as_given.reshape(-1, *next(iter(splits.values())).shape[1:])
    return Targets(np.searchsorted(values, labels).astype(np.int32), tuple(map(str, values.tolist())), as_given)


def _is_one_per_example(y: np.ndarray) -> bool:
    return y.ndim == 1 or y.shape[1:] == (1,)


def _is_whole(y: np.ndarray) -> bool:
    if not _is_one_per_example(y):
        return False
    if y.dtype.kind != "f":
        return True
    return all((part == np.round(part)).all() and float(np.abs(part).max()) < _LARGEST_EXACT for part in pieces(y))


def _is_one_hot(y: np.ndarray) -> bool:
    if y.ndim != 2 or y.shape[1] == 1:
        return False
    return all((np.count_nonzero(part, axis=1) == 1).all() and (part.max(axis=1) == 1).all() for part in pieces(y))


def are_mostly_single(counts: np.ndarray) -> bool:
    """Whether most of the labels that have these counts occur only once."""
    return bool(np.count_nonzero(counts == 1) > np.count_nonzero(counts) / 2)


def may_be_quantities(values: np.ndarray, counts: np.ndarray) -> bool:
    """Whether whole numbers could well be ages or prices. Many classes are numbered in a row, and none is rare."""
    is_numbering = values.min() in (0, 1) and int(values.max()) - int(values.min()) + 1 == len(values)
    return len(values) > _FEW_CLASSES and not (is_numbering and counts.min() >= _RARE)


def strata_of(y: Nest, classes: tuple[str, ...], class_values: np.ndarray | None) -> np.ndarray | None:
    """What a split can be stratified by, if anything."""
    if not classes:
        return None
    counts = np.bincount(y)
    present = np.count_nonzero(counts)
    # A stratified split never holds out a value that occurs once, which would bias the scores of a regression.
    is_sparse = np.count_nonzero(counts == 1) > len(y) / 100 or present > len(y) / _RARE
    return (
        None if are_mostly_single(counts) or (class_values is not None and present > _FEW_CLASSES and is_sparse) else y
    )
