"""A run's examples, and their order."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from nlrelu_tf.data.dataset import Dataset


@dataclass(frozen=True, eq=False)
class Split:
    """Some examples of `arrays`, which holds `x`, and `y` and `sample_weight` if the data has them."""

    arrays: dict[str, Any]
    indices: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)

    def gather(self, indices: np.ndarray) -> dict[str, Any]:
        return tf.nest.map_structure(lambda array: array[indices], self.arrays)

    def sample(self, size: int) -> "Split":
        """The same examples in every run."""
        if size >= len(self):
            return self
        return Split(self.arrays, np.sort(np.random.default_rng(0).choice(self.indices, size, replace=False)))

    def signature(self, *leading: int | None) -> dict[str, Any]:
        return tf.nest.map_structure(
            lambda array: tf.TensorSpec([*leading, *array.shape[1:]], array.dtype), self.arrays
        )

    @property
    def example_bytes(self) -> int:
        return sum(array[:1].nbytes for array in tf.nest.flatten(self.arrays))


def splits_of(dataset: Dataset, folds: int, fold: int) -> dict[str, Split]:
    def present(**arrays: Any) -> dict[str, Any]:
        return {name: array for name, array in arrays.items() if array is not None}

    training, validation = dataset.partition(folds, fold)
    known = present(x=dataset.x, y=dataset.y, sample_weight=dataset.sample_weight)
    held = present(x=dataset.x_test, y=dataset.y_test, sample_weight=dataset.sample_weight_test)
    if "sample_weight" in known and "sample_weight" not in held:
        held["sample_weight"] = tf.nest.map_structure(
            lambda weights: np.ones((dataset.test_size, *weights.shape[1:]), weights.dtype), known["sample_weight"]
        )
    return {
        "train": Split(known, training),
        "val": Split(known, validation),
        "test": Split(held, np.arange(dataset.test_size)),
    }


class Batches:
    """A run's batches. Their order depends on the seed and the epoch alone."""

    def __init__(self, indices: np.ndarray, batch_size: int, seed: int):
        self._indices, self._seed = indices, seed
        self.size = min(batch_size, len(indices))
        self.per_epoch = math.ceil(len(indices) / self.size)
        self._epoch, self._order = -1, indices

    def starting_at(self, step: int) -> np.ndarray:
        """A row of indices for this step, and for each later one of its epoch whose batch is as large."""
        epoch, row = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            self._epoch, self._order = epoch, np.random.default_rng([self._seed, epoch]).permutation(self._indices)
        full = len(self._order) // self.size
        if row < full:
            return self._order[row * self.size : full * self.size].reshape(-1, self.size)
        return self._order[None, full * self.size :]
