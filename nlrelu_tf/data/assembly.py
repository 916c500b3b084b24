"""Makes a `Dataset` of any source's examples: holds out a test split if there is none, and looks for leaks."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nlrelu_tf.data import splits
from nlrelu_tf.data.copies import check_overlap, count_repeats, find_groups, hash_examples
from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.data.nests import Nest, leaves, map_nest
from nlrelu_tf.data.storage import read_only, reorder
from nlrelu_tf.data.targets import Targets, strata_of


class Sizes(NamedTuple):
    """The splits, which lie end to end in this order. 0 stands for one that the source lacks."""

    training: int
    validation: int = 0
    test: int = 0

    def slices(self) -> dict[str, slice]:
        ends = np.cumsum(self).tolist()
        return {name: slice(end - size, end) for name, size, end in zip(self._fields, self, ends, strict=True) if size}


class Weights(NamedTuple):
    """A weight for each example of all splits. `of_test` is False if the given test split had none of its own."""

    values: np.ndarray
    of_test: bool


@dataclass(frozen=True)
class Arrangement:
    """Where the examples go. `order` is None if they stay where they are, since the source has a test split."""

    order: np.ndarray | None
    sizes: Sizes
    notes: tuple[str, ...]


def assemble(
    name: str, x: Nest, targets: Targets, sizes: Sizes, weights: Weights | None = None, *, is_published: bool = False
) -> Dataset:
    """Takes over the arrays, which hold all the splits, and reorders them in place."""
    hashes = hash_examples(x)
    arrangement = arrange(x, hashes, targets, sizes, is_published=is_published)
    if arrangement.order is not None:
        for array in (*leaves(x), hashes):
            reorder(array, arrangement.order)
    dataset = cut(name, x, targets, arrangement, weights)
    vars(dataset)["hashes"] = (hashes[: dataset.size], hashes[dataset.size :])
    return dataset


def arrange(
    x: Nest,
    hashes: np.ndarray,
    targets: Targets,
    sizes: Sizes,
    *,
    is_published: bool = False,
    draw: splits.Draw = splits.draw_as_scikit_learn,
) -> Arrangement:
    notes, count = check_overlap(x, hashes, sizes.slices(), is_published=is_published), sizes.training
    repeats = count_repeats(hashes[:count])
    groups = find_groups(x, hashes[:count]) if repeats else None
    if groups is not None and not (sizes.validation and sizes.test):
        notes.append(f"{repeats:,} of {count:,} examples repeat another's inputs. Copies stay on one side of a split.")
    elif groups is None and repeats:
        notes.append(f"The inputs take only {count - repeats:,} distinct values, so these recur in every split.")
    if sizes.test:
        return Arrangement(None, sizes, tuple(notes))
    strata = strata_of(targets.y[:count], targets.classes, targets.class_values) if targets.classes else None
    kept, held = splits.hold_out(count, splits.TEST_SHARE, strata, groups, draw)
    how = "random" if strata is None else "stratified"
    notes.insert(0, f"No test split was given: a {how} {len(held):,} examples were held out as one.")
    order = np.concatenate([kept, np.arange(count, len(hashes)), held])
    return Arrangement(order, Sizes(len(kept), sizes.validation, len(held)), tuple(notes))


def cut(
    name: str, x: Nest, targets: Targets, arrangement: Arrangement, weights: Weights | None, **fields: Any
) -> Dataset:
    """From inputs that are already in the arrangement's order, and targets and weights that aren't yet."""
    boundary = arrangement.sizes.training + arrangement.sizes.validation
    values = None if weights is None else weights.values
    if arrangement.order is not None:
        for array in leaves((None if targets.y is x else targets.y, values)):
            reorder(array, arrangement.order)

    def sides(nest: Nest) -> tuple[Nest, Nest]:
        return (
            map_nest(lambda array: read_only(array[:boundary]), nest),
            map_nest(lambda array: read_only(array[boundary:]), nest),
        )

    inputs = sides(x)
    y, y_test = inputs if targets.y is x else sides(targets.y)
    weight, weight_test = sides(values)
    test_was_given = arrangement.order is None
    return Dataset(
        name,
        inputs[0],
        y,
        inputs[1],
        y_test,
        targets.classes,
        arrangement.sizes.validation,
        arrangement.notes,
        sample_weight=weight,
        sample_weight_test=None if weights and test_was_given and not weights.of_test else weight_test,
        class_values=targets.class_values,
        one_hot=targets.one_hot,
        test_was_given=test_was_given,
        **fields,
    )
