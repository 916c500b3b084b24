"""Reads `tf.data.Dataset`s into files of the cache."""

import itertools
import shutil
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from nlrelu_tf.data.assembly import Sizes, Weights, assemble
from nlrelu_tf.data.cache import CacheFolder
from nlrelu_tf.data.copies import hash_examples
from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.data.inputs import are_bytes_in_a_wider_type, convert, join, kept_type, require_one_scale
from nlrelu_tf.data.nests import Nest, count_examples, leaves, map_nest, named_leaves
from nlrelu_tf.data.sources import stream_graph
from nlrelu_tf.data.sources.arrays import SUFFIXES, Split, read_weights
from nlrelu_tf.data.storage import PIECE_BYTES, ArrayFile, reorder, require_disk
from nlrelu_tf.data.stored import load_once
from nlrelu_tf.data.targets import Targets, as_classes, read_target
from nlrelu_tf.errors import InputError
from nlrelu_tf.machine import gigabytes

_PEEKED_ELEMENTS = 4
_EXAMPLES_READ_AGAIN = 512
_SUFFIX = dict(zip(Sizes._fields, SUFFIXES, strict=True))


def load_streams(name: str, training: Any, validation: Any, test: Any) -> Dataset:
    given = dict(zip(Sizes._fields, (training, validation, test), strict=True))
    streams = {split: stream for split, stream in given.items() if stream is not None or split == "training"}
    for stream in streams.values():
        _check(stream)
    identities = [stream_graph.identify(stream) for stream in streams.values()]
    known = [identity for identity in identities if identity is not None]
    if len(known) < len(streams):
        return decode_streams(name, streams, CacheFolder())
    version = [list(streams), *(part for _, parts in known for part in parts)]
    dataset = load_once([source for source, _ in known], version, lambda folder: decode_streams(name, streams, folder))
    return dataset.with_same_inputs(name=name)


def _check(stream: Any) -> None:
    if not isinstance(stream, tf.data.Dataset):
        raise InputError(f"Expected a tf.data.Dataset. Received: {type(stream).__name__}")
    specs = _as_split(stream.element_spec)
    is_dense = all(isinstance(spec, tf.TensorSpec) for spec in leaves(specs))
    text = leaves((specs.x, specs.weight, None if isinstance(specs.y, tf.TensorSpec) else specs.y))
    if not is_dense or any(spec.dtype == tf.string for spec in text) or isinstance(specs.weight, tuple | dict):
        raise InputError(
            "A tf.data.Dataset must hold inputs, (inputs, targets) or (inputs, targets, weight), as dense tensors of "
            f"numbers; only labels may be strings. Received: {stream.element_spec}"
        )
    if stream_graph.is_endless(stream):
        raise InputError("The tf.data.Dataset is infinite. Remove its repeat().")


def _as_split(element: Any) -> Split:
    """As Keras's `fit` unpacks an element."""
    if not isinstance(element, tuple):
        return Split(element)
    if len(element) > len(Split._fields):
        raise InputError(
            f"The elements of a tf.data.Dataset have {len(element)} parts, but (inputs, targets, weight) are three. "
            "Give several inputs as one tuple or dict."
        )
    return Split(*element)


@dataclass
class _Reading:
    """What is left in memory of one split. `order` is set if the stream reshuffles itself."""

    hashes: list[np.ndarray] = field(default_factory=list)
    labels: list[np.ndarray] = field(default_factory=list)
    weights: list[np.ndarray] = field(default_factory=list)
    count: int = 0
    order: np.ndarray | None = None
    notes: tuple[str, ...] = ()


def decode_streams(name: str, streams: dict[str, Any], folder: CacheFolder, *, is_published: bool = False) -> Dataset:
    """From a stream for each split. A published set's are known to hold the same at every pass, and are read once."""
    try:
        batched = {split: _in_batches(stream) for split, stream in streams.items()}
        require_disk(folder.path, sum(size for _, size in batched.values()), name)
        writer = _Writer(streams, folder, name)
        readings = {split: _read(split, stream, writer, is_published) for split, (stream, _) in batched.items()}
    except tf.errors.OpError as error:
        raise InputError(f"{name} can't be read, or its examples lack one shape: {error.message[:1000]}") from error
    sizes = Sizes(**{split: reading.count for split, reading in readings.items()})
    x, y = writer.open()
    for split, rows in sizes.slices().items():
        if (order := readings[split].order) is not None:
            for array in leaves((x, y)):
                reorder(array[rows], order)

    def in_order(parts: list[np.ndarray], order: np.ndarray | None) -> np.ndarray:
        return np.concatenate(parts)[slice(None) if order is None else order]

    def by_split(array: np.ndarray, letter: str) -> dict[str, np.ndarray]:
        return {f"the {split} {letter}": array[rows] for split, rows in sizes.slices().items()}

    def finish_input(array: np.ndarray) -> np.ndarray:
        require_one_scale(by_split(array, "split"))
        narrowed = join({name: array}, np.dtype(np.uint8), folder) if are_bytes_in_a_wider_type(array) else array
        return narrowed[:, None] if narrowed.ndim == 1 else narrowed

    labels = {f"the {split} labels": in_order(one.labels, one.order) for split, one in readings.items() if one.labels}
    if labels or isinstance(y, np.ndarray):
        checked = {place: read_target(part, place) for place, part in labels.items()} or by_split(y, "labels")
        targets = as_classes(checked) or Targets(y)
    else:
        targets = Targets(y)
    weights: Weights | None = read_weights(
        {_SUFFIX[split]: in_order(one.weights, one.order) for split, one in readings.items() if one.weights},
        {_SUFFIX[split]: one.count for split, one in readings.items()},
    )
    dataset = assemble(name, map_nest(finish_input, x), targets, sizes, weights, is_published=is_published)
    return dataset.with_same_inputs(notes=(*(note for one in readings.values() for note in one.notes), *dataset.notes))


class _Writer:
    """Appends the batches of all splits to one file for each input and each numeric target."""

    def __init__(self, streams: dict[str, Any], folder: CacheFolder, name: str):
        specs = [_as_split(stream.element_spec)[:2] for stream in streams.values()]
        outlines = [[(place, spec.dtype == tf.string) for place, spec in named_leaves(nest)] for nest in specs]
        if any(outline != outlines[0] for outline in outlines):
            raise InputError(f"The splits must have the same inputs and targets. Received: {specs}")
        self.has_text_labels = any(is_text for _, is_text in outlines[0])
        specs = [(x, None if self.has_text_labels else y) for x, y in specs]
        self._types = map_nest(lambda *each: kept_type(*(np.dtype(s.dtype.as_numpy_dtype) for s in each)), *specs)
        self._files = map_nest(lambda _: ArrayFile(folder, name), self._types)
        self._name = name
        # A stream of unknown length may be a generator that never ends.
        is_sized = all(stream.cardinality() >= 0 for stream in streams.values())
        self._room = np.inf if is_sized else shutil.disk_usage(folder.path).free // 2
        self._written = 0

    def converted(self, batch: Split, split: str, start: int) -> Nest:
        numbers = (batch.x, None if self.has_text_labels else batch.y)
        return map_nest(lambda dtype, rows: convert(rows, dtype, f"The {split} split", start), self._types, numbers)

    def append(self, numbers: Nest) -> None:
        self._written += sum(rows.nbytes for rows in leaves(numbers))
        if self._written > self._room:
            raise InputError(
                f"{self._name} hasn't ended after {gigabytes(self._room)}, half of the free disk. If it is endless, "
                "take() one pass of it. If not, state its length with tf.data.experimental.assert_cardinality."
            )
        map_nest(ArrayFile.append, self._files, numbers)

    def open(self) -> tuple[Nest, Nest]:
        return map_nest(ArrayFile.open, self._files)


def _in_batches(stream: tf.data.Dataset) -> tuple[tf.data.Dataset, int]:
    """The stream in batches, and the bytes that it is known to hold at least."""
    peeked = [map_nest(np.asarray, element) for element in stream.take(_PEEKED_ELEMENTS).as_numpy_iterator()]
    if not peeked:
        raise InputError("The tf.data.Dataset is empty.")
    size = sum(array.size * kept_type(array.dtype).itemsize for array in leaves(peeked[0]))
    total = max(int(stream.cardinality()) - 1, 0) * size
    return stream if _is_batched(stream, peeked) else stream.batch(max(1, PIECE_BYTES // max(size, 1024))), total


def _is_batched(stream: tf.data.Dataset, peeked: list[Any]) -> bool:
    first_axes = [{array.shape[:1] for array in leaves(element)} for element in peeked]
    if any(len(axes) > 1 or () in axes for axes in first_axes):
        return False
    if all(spec.shape.rank and spec.shape[0] is None for spec in leaves(stream.element_spec)):
        return True
    if (was_batched := stream_graph.was_batched(stream)) is not None:
        return was_batched
    # Only the values are left to tell. One image with as many rows as its one-hot label has classes looks like a batch.
    x, y, _ = _as_split(peeked[0])
    if not isinstance(y, np.ndarray) or leaves(x)[0].ndim < 2:
        return False
    if y.ndim == 1:
        return not all(_is_one_hot(element[1]) for element in peeked)
    return y.ndim == 2 and (y.shape[1] == 1 or all(map(_is_one_hot, y)))


def _is_one_hot(row: np.ndarray) -> bool:
    return row.dtype.kind in "biuf" and len(row) > 1 and np.count_nonzero(row) == 1 and row.max() == 1


def _passes(stream: tf.data.Dataset, count: int) -> Iterator[Iterator[Split]]:
    """One iterator makes all the passes, since under a global seed a new one would draw the same random numbers."""
    number = 0

    def pass_of(element: tuple[int, Any]) -> int:
        nonlocal number
        number += element[0] == 0
        return number

    for _, elements in itertools.groupby(stream.enumerate().repeat(count).as_numpy_iterator(), pass_of):
        yield (_as_split(element) for _, element in elements)


def _read(split: str, stream: tf.data.Dataset, writer: _Writer, is_fixed: bool) -> _Reading:
    def hashed(batch: Split, numbers: Nest) -> np.ndarray:
        text = np.array([zlib.crc32(label) for label in batch.y.flat], np.uint32) if writer.has_text_labels else None
        return hash_examples((numbers, batch.weight, None if text is None else text.reshape(len(batch.y), -1)))

    reading, passes = _Reading(), _passes(stream, 1 if is_fixed else 2)
    for batch in next(passes, ()):
        if len({len(array) for array in leaves(batch)}) > 1:
            raise InputError(f"In a batch of the {split} split, the inputs and targets differ in number.")
        numbers = writer.converted(batch, split, reading.count)
        writer.append(numbers)
        reading.count += count_examples(batch.x)
        reading.hashes += [] if is_fixed else [hashed(batch, numbers)]
        reading.labels += [batch.y] if writer.has_text_labels else []
        reading.weights += [] if batch.weight is None else [batch.weight]
    if is_fixed:
        return reading
    again: list[np.ndarray] = []
    for batch in next(passes, ()):
        again.append(hashed(batch, writer.converted(batch, split, 0)))
        if sum(map(len, again)) >= _EXAMPLES_READ_AGAIN:
            break
    if not again:
        raise InputError(f"The {split} split can be read only once. Give from_generator a function that starts anew.")
    _compare_passes(split, reading, np.concatenate(again), stream)
    return reading


def _compare_passes(split: str, reading: _Reading, again: np.ndarray, stream: tf.data.Dataset) -> None:
    """Refuses a stream whose examples change. One that only reshuffles is put in a fixed order, so reruns match."""
    hashes = np.concatenate(reading.hashes)
    if np.array_equal(again, hashes[: len(again)]):
        return
    reading.order = np.argsort(hashes, kind="stable")
    new = int(np.count_nonzero(~np.isin(again, hashes)))
    if not new:
        return
    fixed_batch = leaves(stream.element_spec)[0].shape[:1].num_elements() or 0
    if new >= min(fixed_batch, len(again) / 2):
        raise InputError(
            f"The {split} split holds other examples at each pass: {new:,} of {len(again):,} were new at the second. "
            "If it augments at random, remove that step and give it as augment=, which draws anew for training "
            "batches only. If take() or skip() follows shuffle(), the splits leak into each other: shuffle with a "
            "seed and reshuffle_each_iteration=False."
        )
    reading.notes = (f"drop_remainder drops other {split} examples each time. Remove it, so that reruns can resume.",)
