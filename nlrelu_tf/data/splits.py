"""Splits and folds. They depend on the data alone, so every run of a study sees the same ones.

`strata` holds a class number for each example, or is None for a plain random split. `groups` holds the index of each
example's first copy, or is None; copies stay on one side. scikit-learn is slow to import, so it is imported late.
"""

import warnings
from collections.abc import Callable

import numpy as np

from nlrelu_tf.errors import InputError

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.1
_SEED = 0
_OUTSIZED = 5

Indices = tuple[np.ndarray, np.ndarray]
# Draws `size` of `count` places, stratified by `labels` if there are any.
Draw = Callable[[int, int, np.ndarray | None], np.ndarray]


def draw_as_scikit_learn(size: int, count: int, labels: np.ndarray | None) -> np.ndarray:
    from sklearn.model_selection import ShuffleSplit, StratifiedShuffleSplit

    splitter = (ShuffleSplit if labels is None else StratifiedShuffleSplit)(1, test_size=size, random_state=_SEED)
    return next(splitter.split(np.empty(count), labels))[1]


def draw_evenly(size: int, count: int, labels: np.ndarray | None) -> np.ndarray:
    """Evenly spaced places in a shuffled list that is sorted by class.

    This is for tables: scikit-learn takes about as long to split a million rows as pandas does to read them.
    """
    order = np.random.RandomState(_SEED).permutation(count)
    if labels is not None:
        order = order[np.argsort(labels.astype(np.min_scalar_type(labels.max()))[order], kind="stable")]
    return order[(2 * np.arange(size) + 1) * count // (2 * size)]


def hold_out(
    count: int, share: float, strata: np.ndarray | None, groups: np.ndarray | None, draw: Draw = draw_as_scikit_learn
) -> Indices:
    """The indices to keep and to hold out. A class's only example is kept."""
    units = _units(count, groups)
    if groups is not None:
        # One example with very many copies, such as a blank image, would fill the held-out part.
        copies = np.bincount(groups)[units]
        units = units[copies <= max(share * count / _OUTSIZED, _OUTSIZED * np.median(copies))]
    labels, least = None, 1
    if strata is not None:
        labels = strata[units]
        is_splittable = np.bincount(labels) > 1
        if not is_splittable.all():
            units, labels = (part[is_splittable[labels]] for part in (units, labels))
        least = int(np.count_nonzero(is_splittable))
    if len(units) < 2:
        needed = "there must be" if strata is None else "each class needs"
        raise InputError(f"{count:,} examples are too few to split: {needed} at least three that differ.")
    return _sides(count, units[draw(max(least, round(share * len(units))), len(units), labels)], groups)


def fold_of(count: int, folds: int, fold: int, strata: np.ndarray | None, groups: np.ndarray | None) -> Indices:
    """The training and validation indices of one fold."""
    from sklearn.model_selection import KFold, StratifiedKFold

    units = _units(count, groups)
    if len(units) < folds:
        raise InputError(f"{len(units):,} distinct training examples are too few for {folds} folds.")
    labels = None if strata is None or np.bincount(strata[units]).max() < folds else strata[units]
    splitter = (KFold if labels is None else StratifiedKFold)(folds, shuffle=True, random_state=_SEED)
    with warnings.catch_warnings():
        # A value that some folds lack does no harm to a regression. `Dataset` refuses it in a classification.
        warnings.filterwarnings("ignore", "The least populated class")
        _, held = list(splitter.split(units, labels))[fold]
    return _sides(count, units[held], groups)


def _units(count: int, groups: np.ndarray | None) -> np.ndarray:
    everything = np.arange(count)
    return everything if groups is None else everything[groups == everything]


def _sides(count: int, held_units: np.ndarray, groups: np.ndarray | None) -> Indices:
    is_held = np.zeros(count, bool)
    is_held[held_units] = True
    is_held = is_held if groups is None else is_held[groups]
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)
