"""A data set: checked examples and their splits."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nlrelu_tf.data import splits
from nlrelu_tf.data.copies import find_groups, hash_examples
from nlrelu_tf.data.inputs import are_raw_pixels, without_unit_axes
from nlrelu_tf.data.nests import Nest, count_examples, leaves, map_nest, named_leaves
from nlrelu_tf.data.storage import Location, in_file
from nlrelu_tf.data.table import Table
from nlrelu_tf.data.targets import are_mostly_single, may_be_quantities, strata_of
from nlrelu_tf.errors import InputError

NO_VALIDATION, HOLDOUT = 0, 1
ARRAY_FIELDS = ("x", "y", "x_test", "y_test", "sample_weight", "sample_weight_test", "class_values", "strata", "hashes")
_SHARED_FROM_BYTES = 1 << 20
_CLASSES_LISTED = 12


@dataclass(frozen=True, eq=False)
class Dataset:
    """Training and test examples. Make one with `from_arrays`, `from_tf_dataset` or `load_dataset`.

    Attributes:
        x, x_test: Unscaled inputs: an array, or a tuple or dict of arrays, of uint8, int32, int64 or float32. They
            are read-only, and may be mapped from disk.
        y, y_test: Class numbers, which index `classes`, if the targets can be read as one class per example. Any
            other targets are as given, or None.
        classes: The classes' names, in sorted order or that of the one-hot columns, or else empty. A model's output
            `i` stands for `classes[i]`.
        validation_size: How many examples at the end of `x` are the source's own validation split. With 0, a tenth
            is held out.
        notes: What was done to the data, for a study's output.
        sample_weight, sample_weight_test: A weight for each example of `x` and `x_test`, or None.
        table: How a table's columns became `x`, or None.
        class_values: The number that stood for each class, if the labels were numbers.
        one_hot: Whether the labels were one-hot rows.
        strata: The class numbers that `as_values` took out of `y`, which keep the splits as they were.
        test_was_given: False if the test split was held out on loading.
    """

    name: str
    x: Nest = field(repr=False)
    y: Nest = field(repr=False)
    x_test: Nest = field(repr=False)
    y_test: Nest = field(repr=False)
    classes: tuple[str, ...] = ()
    validation_size: int = 0
    notes: tuple[str, ...] = ()
    sample_weight: np.ndarray | None = field(default=None, repr=False)
    sample_weight_test: np.ndarray | None = field(default=None, repr=False)
    table: Table | None = field(default=None, repr=False)
    class_values: np.ndarray | None = field(default=None, repr=False)
    one_hot: bool = field(default=False, repr=False)
    strata: np.ndarray | None = field(default=None, repr=False)
    test_was_given: bool = field(default=True, repr=False)

    @classmethod
    def from_arrays(
        cls,
        x: Any,
        y: Any = None,
        x_test: Any = None,
        y_test: Any = None,
        *,
        x_val: Any = None,
        y_val: Any = None,
        sample_weight: Any = None,
        sample_weight_test: Any = None,
        name: str = "arrays",
    ) -> "Dataset":
        """From arrays or DataFrames, or a tuple or dict of them for several inputs or outputs.

        Labels may be integers, strings, a column or one-hot rows. Any other targets are kept as they are. Without a
        test split, a fifth of the examples becomes one, stratified where the targets allow.
        """
        from nlrelu_tf.data.sources.arrays import Split, load_arrays

        test = Split(x_test, y_test, sample_weight_test)
        return load_arrays(name, Split(x, y, sample_weight), Split(x_val, y_val), test)

    @classmethod
    def from_tf_dataset(
        cls, train: Any, test: Any = None, *, validation: Any = None, name: str = "tf.data"
    ) -> "Dataset":
        """From finite `tf.data.Dataset`s, batched or not, of inputs, (inputs, targets) or (inputs, targets, weight)."""
        from nlrelu_tf.data.sources.streams import load_streams

        return load_streams(name, train, validation, test)

    @property
    def size(self) -> int:
        """The examples in `x`, which train or validate."""
        return count_examples(self.x)

    @property
    def test_size(self) -> int:
        return count_examples(self.x_test)

    @property
    def input_shape(self) -> tuple[int, ...]:
        if not isinstance(self.x, np.ndarray):
            raise InputError(f"{self.name} has several inputs, but this needs a single one.")
        return self.x.shape[1:]

    @property
    def num_classes(self) -> int:
        return len(self.classes)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._examples())

    @property
    def resident_bytes(self) -> int:
        """The part of `nbytes` that isn't mapped from files."""
        return sum(array.nbytes for array in self._examples() if not Location.of(array))

    def _examples(self) -> list[np.ndarray]:
        arrays = leaves((self.x, self.x_test, self.y, self.y_test, self.sample_weight, self.sample_weight_test))
        return list({id(array): array for array in arrays}.values())

    @cached_property
    def has_raw_pixels(self) -> bool:
        """Whether there is one input, of 8-bit pixels. `inputs.are_raw_pixels` tells for each of several."""
        return isinstance(self.x, np.ndarray) and are_raw_pixels(self.x)

    @cached_property
    def hashes(self) -> tuple[np.ndarray, np.ndarray]:
        """A hash of each example's inputs, in `x` and in `x_test`."""
        return hash_examples(self.x), hash_examples(self.x_test)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the examples, their weights and their split. Names and axes of one don't count."""
        rest = (self.y, self.y_test, self.sample_weight, self.sample_weight_test, self.strata)
        arrays = named_leaves((self.x, self.x_test, *rest))
        layout = [(name, len(array), without_unit_axes(array), array.dtype.name) for name, array in arrays]
        digest = hashlib.sha256(repr((layout, self.validation_size, self.num_classes, self._strata is None)).encode())
        for hashes in (*self.hashes, *map(hash_examples, rest)):
            digest.update(hashes.tobytes())
        return digest.hexdigest()

    @cached_property
    def _strata(self) -> np.ndarray | None:
        return strata_of(self.y, self.classes, self.class_values) if self.classes else self.strata

    @cached_property
    def _partitions(self) -> dict[tuple[int, int], splits.Indices]:
        # They travel with the data, which spares each worker finding them again.
        return {}

    def partition(self, folds: int = HOLDOUT, fold: int = 0) -> splits.Indices:
        """The indices in `x` to train on and to validate on. `folds` is NO_VALIDATION, HOLDOUT, or 2 and up."""
        if folds == NO_VALIDATION or (folds == HOLDOUT and self.validation_size):
            boundary = self.size - (self.validation_size if folds == HOLDOUT else 0)
            return np.arange(boundary), np.arange(boundary, self.size)
        if (folds, fold) not in self._partitions:
            self._partitions[folds, fold] = self._split(folds, fold)
        training, validation = self._partitions[folds, fold]
        return training.copy(), validation.copy()

    def _split(self, folds: int, fold: int) -> splits.Indices:
        groups = find_groups(self.x, self.hashes[0])
        if folds == HOLDOUT:
            return splits.hold_out(self.size, splits.VALIDATION_SHARE, self._strata, groups)
        if self.classes and (smallest := np.unique(self.y, return_counts=True)[1].min()) < folds:
            raise InputError(f"The smallest class has {smallest} training examples, too few for {folds} folds.")
        return splits.fold_of(self.size, folds, fold, self._strata, groups)

    def as_values(self) -> "Dataset":
        """The same examples and splits, with the targets as they were given and no classes."""
        if not self.classes:
            return self
        if self.one_hot:
            y, y_test = ((part[:, None] == np.arange(self.num_classes)).astype("f4") for part in (self.y, self.y_test))
        elif self.class_values is not None:
            y, y_test = self.class_values[self.y], self.class_values[self.y_test]
        else:
            raise InputError(
                f"The targets of {self.name} are names, such as {self.classes[0]!r}, so they can only be classes."
            )
        return self.with_same_inputs(
            y=y, y_test=y_test, classes=(), class_values=None, one_hot=False, strata=self._strata
        )

    def with_same_inputs(self, **changes: Any) -> "Dataset":
        """`dataclasses.replace` for fields other than the inputs, which then needn't be read again."""
        changed = replace(self, **changes)
        still_true = ["hashes", "has_raw_pixels", *(["fingerprint"] if changes.keys() <= {"name", "notes"} else [])]
        vars(changed).update({name: vars(self)[name] for name in still_true if name in vars(self)})
        return changed

    def require_classes(self, stated: bool = False) -> None:
        """Refuses what a classifier can't learn from. Unless the task was `stated`, also what may be a regression."""
        if not self.classes:
            raise InputError(f"Classification needs one class for each example. {self.describe()}")
        counts, values = self._class_counts(), self.class_values
        if not stated and values is not None and (are_mostly_single(counts) or may_be_quantities(values, counts)):
            raise InputError(
                f"The targets of {self.name} are {len(values):,} whole numbers from {values.min():g} to "
                f'{values.max():g}, which may be quantities or classes. Give task="regression" or '
                'task="classification" (--task).'
            )
        if not stated and are_mostly_single(counts):
            raise InputError(
                f"Most of the {self.num_classes:,} labels occur only once, such as {self.classes[counts.argmin()]!r}. "
                'For a regression, give numbers. If they are classes, give task="classification" (--task).'
            )
        boundary = self.size - self.validation_size
        trained = np.unique(self.y[:boundary])
        if len(trained) < 2:
            only = self.classes[trained[0]]
            raise InputError(f"The training labels hold only one class, {only!r}; at least two are needed.")
        given = {"validation": self.y[boundary:], "test": self.y_test if self.test_was_given else trained}
        for split, y in given.items():
            require_seen(split, [self.classes[number] for number in np.setdiff1d(y, trained)])

    def _class_counts(self) -> np.ndarray:
        return np.bincount(np.concatenate([self.y, self.y_test]), minlength=self.num_classes)

    def describe(self) -> str:
        """The classes with their counts over all splits, or what else the targets are, in a line."""
        if self.y is None:
            return "There are no targets."
        if self.y is self.x:
            return "The targets are the inputs."
        if not self.classes:
            kinds = (f"{name} of shape {y.shape[1:]}" for name, y in named_leaves(self.y, "y"))
            if not isinstance(self.y, np.ndarray):
                return f"The targets are {', '.join(kinds)}."
            shape = f", of shape {self.y.shape[1:]} for each example" if without_unit_axes(self.y) else ""
            return f"The targets are numbers from {self.y.min():.4g} to {self.y.max():.4g}{shape}."
        counts = self._class_counts()
        listed = [f"{name} ({count:,})" for name, count in zip(self.classes[:_CLASSES_LISTED], counts, strict=False)]
        if (rest := counts[_CLASSES_LISTED:]).size:
            listed.append(f"and {rest.size:,} more ({rest.min():,} to {rest.max():,} each)")
        return f"{self.num_classes:,} class{'es' if self.num_classes > 1 else ''}: {', '.join(listed)}."

    def shared(self, folder: str | os.PathLike[str]) -> "Dataset":
        """An equal data set whose large arrays lie in files, and which pickles as their paths, for local workers.

        Arrays that aren't in a file yet are written into `folder`.
        """
        Path(folder).mkdir(parents=True, exist_ok=True)
        known = {"fingerprint": self.fingerprint, "_partitions": self._partitions}
        state = map_arrays(
            lambda array: array if array.nbytes < _SHARED_FROM_BYTES else in_file(array, Path(folder)), vars(self)
        )
        return restore({**state, **known}, _SharedDataset)


class _SharedDataset(Dataset):
    def __reduce__(self) -> tuple[Any, ...]:
        return _open_shared, (map_arrays(lambda array: Location.of(array) or array, vars(self)),)


def _open_shared(state: dict[str, Any]) -> Dataset:
    return restore(map_arrays(lambda leaf: leaf.open() if isinstance(leaf, Location) else leaf, state), _SharedDataset)


def map_arrays(function: Callable[[Any], Any], state: dict[str, Any]) -> dict[str, Any]:
    """A data set's attributes, with `function` applied once to each array. Targets that are the inputs stay so."""
    arrays = {name: state[name] for name in ARRAY_FIELDS if name in state}
    results = {identity: function(leaf) for identity, leaf in {id(leaf): leaf for leaf in leaves(arrays)}.items()}
    mapped = map_nest(lambda leaf: results[id(leaf)], arrays)
    if state["y"] is state["x"]:
        mapped |= {"y": mapped["x"], "y_test": mapped["x_test"]}
    return state | mapped


def restore(state: dict[str, Any], kind: type[Dataset] = Dataset) -> Dataset:
    """A data set from its attributes, the cached ones among them."""
    dataset = object.__new__(kind)
    vars(dataset).update(state)
    return dataset


def require_seen(split: str, unseen: list[str]) -> None:
    if unseen:
        raise InputError(f"The {split} split has classes never seen in training: {unseen[:10]}")
