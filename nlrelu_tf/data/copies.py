"""Finds identical examples, which leak if they lie on both sides of a split."""

import math

import numpy as np

from nlrelu_tf.data.nests import Nest, leaves
from nlrelu_tf.data.storage import PIECE_BYTES, pieces, row_bytes
from nlrelu_tf.errors import InputError

# The share of a split that may be found in another. Copies can raise an accuracy by as much, at the very most.
_TOLERATED_SHARE = 0.05
_TOLERATED_COUNT = 2
# Data has few distinct rows if each occurs this often on average.
_OFTEN = 5
_HANDFUL = 32
_SAMPLED_ROWS, _SAMPLED_PAIRS, _ENOUGH_PAIRS = 2000, 50_000, 50


def hash_examples(nest: Nest) -> np.ndarray:
    """A 64-bit hash of each example: the sum of its 32-bit words, each times a random odd number."""
    # A bit generator's raw stream, unlike a Generator's methods, is the same in every version of NumPy.
    bits, arrays = np.random.PCG64(0), leaves(nest)
    hashes = np.zeros(len(arrays[0]) if arrays else 0, np.uint64)
    for array in arrays:
        word = np.dtype(np.uint32 if row_bytes(array) % 4 == 0 else np.uint8)
        factors, start = bits.random_raw(row_bytes(array) // word.itemsize) | np.uint64(1), 0
        for piece in pieces(array):
            words = np.ascontiguousarray(piece).reshape(len(piece), -1).view(word)
            sums = np.einsum("ij,j->i", words, factors) if len(factors) > 1 else words[:, 0] * factors
            hashes[start : start + len(piece)] += sums
            start += len(piece)
    return hashes


def count_repeats(hashes: np.ndarray) -> int:
    """How many examples are copies of an earlier one."""
    ordered = np.sort(hashes)
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def find_groups(x: Nest, hashes: np.ndarray) -> np.ndarray | None:
    """For each example, the index of its first copy. None if there are no copies to keep together.

    A few categories give only a few distinct rows, which new data would repeat too. Holding out whole rows of those
    would test a model on another population than the one that it learned from, so they count as separate examples.
    """
    repeats = count_repeats(hashes)
    if not repeats or ((len(hashes) - repeats) * _OFTEN <= len(hashes) and _repeat_by_chance(x, hashes)):
        return None
    _, first, group = np.unique(hashes, return_index=True, return_inverse=True)
    return first[group]


def check_overlap(x: Nest, hashes: np.ndarray, splits: dict[str, slice], *, is_published: bool = False) -> list[str]:
    """Notes on the examples that each split shares with an earlier one, or an error if they'd distort its score.

    The splits of a published set aren't the user's to change, so their overlap is only counted.
    """
    notes, names = [], list(splits)
    for place, name in enumerate(names):
        for earlier in names[:place]:
            known, later = hashes[splits[earlier]], hashes[splits[name]]
            shared = int(np.count_nonzero(np.isin(later, known)))
            if not shared:
                continue
            found = f"{shared:,} of the {len(later):,} {name} examples are also in the {earlier} split"
            tolerated = min(max(_TOLERATED_SHARE * len(later), _TOLERATED_COUNT), len(later) - 1)
            if shared <= tolerated or is_published:
                notes.append(f"{found}.")
            elif _repeat_by_chance(x, hashes[splits[names[0]]]) and shared <= tolerated + _expected(known, len(later)):
                notes.append(f"{found}, as expected of inputs that take few values.")
            else:
                raise InputError(
                    f"{found}, which would flatter its score. Remove the copies, or give no {name} split, and one "
                    "is held out. Split before you shuffle a stream, oversample or augment."
                )
    return notes


def _expected(known: np.ndarray, count: int) -> float:
    """The most of `count` new examples that may match a known one, judged by how often those match each other."""
    copies = np.unique(known, return_counts=True)[1]
    share = copies[copies > 1].sum() / len(known)
    return share * count + 3 * math.sqrt(share * (1 - share) * count * (1 + count / len(known)))


def _repeat_by_chance(x: Nest, hashes: np.ndarray) -> bool:
    """Whether the first `len(hashes)` examples take so few values that independent ones would repeat as they do."""
    count, repeats = len(hashes), count_repeats(hashes)
    width = sum(math.prod(array.shape[1:]) for array in leaves(x))
    distinct = count - repeats
    if distinct * _OFTEN <= count and (distinct <= _HANDFUL or width == 1):
        return True
    generator = np.random.default_rng(0)
    size = min(count, _SAMPLED_ROWS, max(_HANDFUL, 2 * PIECE_BYTES // width))
    rows = np.sort(generator.choice(count, size, replace=False))
    pairs = generator.integers(size, size=(2, _SAMPLED_PAIRS))
    pairs = pairs[:, hashes[rows[pairs[0]]] != hashes[rows[pairs[1]]]]
    samples = [array[rows].reshape(size, -1) for array in leaves(x)]
    columns = [column for sample in samples for column in sample.T[(sample != sample[0]).any(axis=0)]]
    return _agree_as_often(columns, pairs, max(repeats, 1) / count**2 / _OFTEN)


def _agree_as_often(columns: list[np.ndarray], pairs: np.ndarray, least: float) -> bool:
    """Whether two unrelated examples agree in all columns with a chance of at least `least`.

    The pairs are of examples that differ, so copies can't raise the estimate. They are sifted a column at a time,
    which allows for columns that depend on each other. When too few are left, the sifting starts again with all.
    """
    total = pairs.shape[1]
    if not total:
        return True
    chance, left = 1.0, pairs
    for column in columns:
        agreeing = left[:, column[left[0]] == column[left[1]]]
        if agreeing.shape[1] < _ENOUGH_PAIRS and left is not pairs:
            chance *= left.shape[1] / total
            agreeing = pairs[:, column[pairs[0]] == column[pairs[1]]]
        left = agreeing
        if chance * left.shape[1] / total < least:
            return False
    return True
