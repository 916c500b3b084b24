"""Stratified splits and folds. They depend on the labels alone, so every run of a study sees the same ones."""

import numpy as np
from sklearn.model_selection import StratifiedKFold, train_test_split

from nlrelu_tf.errors import InputError

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.1
_SEED = 0


def stratified_split(y: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """The indices to keep and to hold out. A class's only example is kept."""
    counts = np.bincount(y)
    splittable = np.flatnonzero(counts[y] > 1)
    classes = int(np.count_nonzero(counts > 1))
    if classes == 0:
        raise InputError(f"{len(y)} examples are too few to split: each class needs at least three.")
    size = max(classes, round(share * len(splittable)))
    held = np.sort(train_test_split(splittable, test_size=size, stratify=y[splittable], random_state=_SEED)[1])
    return np.setdiff1d(np.arange(len(y)), held), held


def stratified_fold(y: np.ndarray, fold: int, folds: int) -> tuple[np.ndarray, np.ndarray]:
    """The training and validation indices of one fold."""
    counts = np.bincount(y)
    smallest = counts[counts > 0].min()
    if smallest < folds:
        raise InputError(f"The smallest class has {smallest} training examples, too few for {folds} folds.")
    return list(StratifiedKFold(folds, shuffle=True, random_state=_SEED).split(y, y))[fold]
