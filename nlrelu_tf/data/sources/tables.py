"""Tables: a DataFrame, or a CSV, TSV or Parquet file."""

import difflib
import math
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nlrelu_tf.data.assembly import Sizes, Weights, arrange, cut
from nlrelu_tf.data.copies import hash_examples
from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.data.sources.columns import (
    Categories,
    Column,
    Numbers,
    Unusable,
    read_column,
    read_input_column,
    repeats_target,
)
from nlrelu_tf.data.splits import draw_evenly
from nlrelu_tf.data.storage import collect
from nlrelu_tf.data.table import Table
from nlrelu_tf.data.targets import Targets, join_targets
from nlrelu_tf.errors import InputError
from nlrelu_tf.machine import core_count

# A block of this many features stays in the processor's cache while its columns are written.
_BLOCK_VALUES = 1 << 18
_NAMES_LISTED = 12
_UNNAMED = "table"
_FORM = (
    "The first line must name the columns, with commas between them in a .csv file and tabs in a .tsv file. For "
    "semicolons, title rows or any other form, read it with pandas and give the DataFrame."
)


def load_table(source: Path | pd.DataFrame, target: str | Sequence[str] | None) -> Dataset:
    frame, name = (_read_file(source), source.name) if isinstance(source, Path) else (source, _UNNAMED)
    wanted = _find_targets(frame, target, name)
    if frame[wanted[0]].hasnans:
        # Spreadsheets save rows that hold nothing but separators.
        frame = frame.dropna(how="all")
    if frame.empty:
        raise InputError(f"{name} has no rows.")
    targets = _read_targets([frame[column] for column in wanted])
    return load_frames(name.split(".")[0] or name, [frame.drop(columns=wanted)], targets, Sizes(len(frame)), None)


def _read_file(path: Path) -> pd.DataFrame:
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    try:
        if not suffixes & {".csv", ".tsv"}:
            return pd.read_parquet(path)
        with warnings.catch_warnings():
            # Rows that are longer than the header would lose their last values, with only a warning.
            warnings.simplefilter("error", pd.errors.ParserWarning)
            warnings.simplefilter("error", pd.errors.DtypeWarning)
            read = partial(pd.read_csv, path, sep="\t" if ".tsv" in suffixes else ",", index_col=False)
            try:
                frame = read()
            except pd.errors.DtypeWarning:
                # The quick way gave a column different types in different parts of the file.
                frame = read(low_memory=False)
    except UnicodeError as error:
        raise InputError(f'{path} is not UTF-8 text: {error}. Save it as "CSV UTF-8".') from error
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise InputError(
            f"The rows of {path} don't fit its first line. {_FORM} From pandas: {error}".strip()
        ) from error
    except (ValueError, OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{path} can't be read as a table: {error}") from error
    # As a spreadsheet numbers the rows, with the header first.
    return frame.set_axis(pd.RangeIndex(2, len(frame) + 2))


def _find_targets(frame: pd.DataFrame, target: Any, name: str) -> list[Any]:
    _require_distinct_names(frame)
    wanted = list(target) if isinstance(target, list | tuple) else [] if target is None else [target]
    if not wanted:
        raise InputError(f"Name the column to predict with target (--target). There are {_list(frame.columns)}.")
    return [_find_column(frame, column, name) for column in wanted]


def _find_column(frame: pd.DataFrame, column: Any, name: str) -> Any:
    if not pd.api.types.is_hashable(column):
        raise InputError(f"target must name a column, or a list of them. Received: {type(column).__name__}")
    if column in frame.columns:
        return column
    names = {known: str(known).strip().lower() for known in frame.columns}
    alike = [known for known, folded in names.items() if folded == str(column).strip().lower()]
    if len(alike) == 1:
        return alike[0]
    close = difflib.get_close_matches(str(column), map(str, names), n=1, cutoff=0.8)
    hint = f" Did you mean {close[0]!r}?" if close else "" if name == _UNNAMED else f" {_FORM}"
    raise InputError(f"{name} has no column {column!r}. Its columns are {_list(frame.columns)}.{hint}")


def _require_distinct_names(frame: pd.DataFrame) -> None:
    names = pd.Index([str(name) for name in frame.columns])
    if names.has_duplicates:
        raise InputError(f"The table has more than one column named {names[names.duplicated()][0]!r}.")


def _list(names: Any) -> str:
    more = f" and {len(names) - _NAMES_LISTED:,} more" if len(names) > _NAMES_LISTED else ""
    return ", ".join(repr(name)[:80] for name in names[:_NAMES_LISTED]) + more


def _read_targets(series: list[pd.Series]) -> Targets:
    values = []
    for given in series:
        column = read_column(given)
        if isinstance(column, Unusable):
            raise InputError(f"The target {given.name!r} must hold numbers or classes, but it is {column.reason}.")
        if (gaps := np.flatnonzero(column.gaps)).size:
            raise InputError(
                f"The target {given.name!r} has {gaps.size:,} missing, first in row {given.index[gaps[0]]}. Remove "
                "those rows or fill them in. In a file, pandas takes NA, None and null for gaps too."
            )
        if isinstance(column, Categories) and not column.are_numbers:
            if len(series) > 1:
                raise InputError(f"Several targets must all be numbers, but {given.name!r} holds text.")
            classes, numbers = np.unique(np.array(column.names, object), return_inverse=True)
            return Targets(numbers.astype(np.int32)[column.codes], tuple(classes))
        values.append(column.values if isinstance(column, Numbers) else np.array(column.names, float)[column.codes])
    targets = join_targets({f"The target {series[0].name!r}": values[0] if len(values) == 1 else np.stack(values, 1)})
    if targets.one_hot:
        return Targets(targets.y, tuple(str(given.name) for given in series), one_hot=True)
    return targets


def load_frames(name: str, frames: list[Any], targets: Targets, sizes: Sizes, weights: Weights | None) -> Dataset:
    """From the input columns of each split that was given."""
    if not all(isinstance(frame, pd.DataFrame) for frame in frames):
        raise InputError("x is a DataFrame with text or gaps, so the other splits' inputs must be DataFrames too.")
    frame = frames[0] if len(frames) == 1 else pd.concat(frames)
    _require_distinct_names(frame)
    read = partial(read_input_column, targets=targets, rows=sizes.training)
    # NumPy and Arrow let go of the interpreter's lock, so threads share the work on columns.
    with ThreadPoolExecutor(core_count()) as pool:
        columns: list[Column] = []
        left_out: dict[str, list[str]] = {}
        for label, column in zip(frame, pool.map(read, [series for _, series in frame.items()]), strict=True):
            if isinstance(column, Unusable):
                left_out.setdefault(column.reason, []).append(str(label))
            else:
                columns.append(column)
        notes = [f"Not learned from, as {reason}: {_list(names)}." for reason, names in left_out.items()]
        if not columns:
            raise InputError(" ".join(["The table has no column to learn from.", *notes]))

        raw = tuple(pool.map(lambda column: column.compact(), columns))
        arrangement = arrange(raw, hash_examples(raw), targets, sizes, draw=draw_evenly)
        order = np.arange(len(frame)) if arrangement.order is None else arrangement.order
        training = order[: arrangement.sizes.training]
        encodings, values = zip(
            *pool.map(lambda column, compact: column.fit(compact, training), columns, raw), strict=True
        )
        table = Table(encodings)
        shape = (len(order), len(table.features))
        x = collect(_encode(table, values, order, pool), shape, np.float32, name)
    dataset = cut(name, x, targets, arrangement, weights, table=table)
    return dataset.with_same_inputs(notes=(*_describe(table, values), *notes, *dataset.notes))


def _encode(table: Table, columns: Sequence[np.ndarray], order: np.ndarray, pool: Executor) -> Iterator[np.ndarray]:
    """The features of the rows in `order`, a block at a time."""
    ends = np.cumsum([len(encoding.features) for encoding in table.columns]).tolist()

    def block(rows: np.ndarray) -> np.ndarray:
        features = np.empty((len(rows), ends[-1]), np.float32, order="F")
        for encoding, values, start, end in zip(table.columns, columns, [0, *ends], ends, strict=False):
            encoding.encode(values.take(rows), features[:, start:end])
        return features

    blocks = np.array_split(order, math.ceil(len(order) * ends[-1] / _BLOCK_VALUES))
    # The next block is made while this one is stored.
    ahead = pool.submit(block, blocks[0])
    for rows in blocks[1:]:
        ready, ahead = ahead.result(), pool.submit(block, rows)
        yield ready
    yield ahead.result()


def _describe(table: Table, columns: Sequence[np.ndarray]) -> list[str]:
    categories, filled, capped = [], [], []
    for encoding, values in zip(table.columns, columns, strict=True):
        if values.dtype.kind == "i":
            categories.append(encoding.name)
            if values.min() < 0:
                capped.append(encoding.name)
        elif np.isnan(values).any():
            filled.append(encoding.name)
    kinds = {
        "Read as categories": categories,
        "Gaps take the training split's median in": filled,
        "Categories that are rare or absent in training set no feature in": capped,
    }
    notes = [f"The table gives {len(table.features):,} feature(s), from {len(table.columns):,} column(s)."]
    return notes + [f"{kind}: {_list(names)}." for kind, names in kinds.items() if names]


def refuse_target_among_inputs(frame: pd.DataFrame, targets: Targets) -> None:
    """A DataFrame of plain numbers reaches the model whole, so a leaking column can't just be left out."""
    for name, series in frame.items():
        if repeats_target(Numbers(str(name), series.to_numpy(np.float64)), targets, len(frame)):
            raise InputError(f"The column {name!r} of x is a copy of the target. Drop it.")
