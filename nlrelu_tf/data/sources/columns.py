"""A table's columns: what each holds, and whether it may be learned from."""

import math
import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nlrelu_tf.data.table import GAP, CategoryColumn, NumberColumn
from nlrelu_tf.data.targets import Targets
from nlrelu_tf.errors import InputError

MOST_CATEGORIES = 100
_FEW_VALUES = 10
_FIRST_ROWS = 1000
_LARGEST = float(np.finfo(np.float32).max)
_SIGNS = r"[\s$€£¥%()+\-−–']*"
_DIGITS = r"(\d{1,3}([\s,.'’]\d{2,3})*[\s,.'’]\d{3}|\d+)([.,]\d+)?([eE][+-]?\d+)?"  # noqa: RUF001
# As spreadsheets format numbers: 1,5 and 1 234.50 and $12 and 7%.
_FORMATTED_NUMBER = re.compile(f"{_SIGNS}{_DIGITS}[\\s$€£¥%)\\-]*")
_NUMBER_WITH_UNIT = re.compile(f"{_SIGNS}{_DIGITS}\\s*[^\\d\\s]{{1,5}}|[A-Z]{{3}}\\s{_SIGNS}{_DIGITS}")
_NAME_OF_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|index)$|^id[\W_]|^unnamed: 0$)|[a-z](Id|ID)$")


@dataclass(frozen=True)
class Numbers:
    """NaN marks a gap."""

    name: str
    values: np.ndarray

    @cached_property
    def gaps(self) -> np.ndarray:
        return np.isnan(self.values)

    def compact(self) -> np.ndarray:
        """Equal values, and all gaps, have equal bytes here."""
        values = np.add(self.values, 0, dtype=np.float32)
        np.putmask(values, self.gaps, np.nan)
        return values

    def fit(self, compact: np.ndarray, rows: np.ndarray) -> tuple[NumberColumn, np.ndarray]:
        """The encoding that the training `rows` give, and what it encodes."""
        values = compact.take(rows)
        values.sort()
        known = int(np.searchsorted(values, np.float32(np.nan)))
        return NumberColumn(self.name, float(values[known // 2]) if known else 0.0, known < len(values)), compact


@dataclass(frozen=True)
class Categories:
    """`codes` index `names`, among which GAP may be. `spellings` gives the code of each value as it is written."""

    name: str
    codes: np.ndarray
    names: list[str]
    spellings: list[tuple[str | float, int]]

    @property
    def are_numbers(self) -> bool:
        return not isinstance(self.spellings[0][0], str)

    @cached_property
    def gaps(self) -> np.ndarray:
        return self.codes == (self.names.index(GAP) if GAP in self.names else -1)

    def compact(self) -> np.ndarray:
        return self.codes

    def fit(self, compact: np.ndarray, rows: np.ndarray) -> tuple[CategoryColumn, np.ndarray]:
        """The encoding that the training `rows` give, and each row's place among its categories, or −1."""
        counts = np.bincount(compact.take(rows), minlength=len(self.names))
        commonest = np.argsort(-counts, kind="stable")[: min(MOST_CATEGORIES, np.count_nonzero(counts))]
        # In the order in which they first appear, which doesn't depend on how they are spelled. Gaps come last.
        kept = sorted(commonest.tolist(), key=lambda code: (self.names[code] == GAP, code))
        places = np.full(len(self.names), -1, np.int8)
        places[kept] = range(len(kept))
        spellings = tuple((value, int(places[code])) for value, code in self.spellings if places[code] >= 0)
        return CategoryColumn(self.name, tuple(self.names[code] for code in kept), spellings), places.take(compact)


@dataclass(frozen=True)
class Unusable:
    """`reason` says what the column is."""

    reason: str


Column = Numbers | Categories
_OTHER_TYPE = Unusable("neither numbers nor categories (derive numbers from a date)")


def read_column(series: pd.Series) -> Column | Unusable:
    kind = series.dtype.kind
    if series.dtype == object:
        content = pd.api.types.infer_dtype(series, skipna=True)
        if content in ("boolean", "integer", "floating", "mixed-integer-float", "decimal", "empty"):
            kind = "f"
        elif content.startswith(("date", "time", "period")):
            return _OTHER_TYPE
    if kind in "biuf":
        return _numbers(series, series.to_numpy(np.float64, na_value=np.nan))
    if kind not in "OU" or isinstance(series.dtype, pd.PeriodDtype):
        return _OTHER_TYPE
    try:
        codes, found = pd.factorize(series)
    except (TypeError, NotImplementedError) as error:
        raise InputError(f"The column {series.name!r} must hold one number or text in each row: {error}") from error
    if not isinstance(series.dtype, pd.CategoricalDtype):
        return _read_text(series, codes, pd.Series(found).astype(str))
    values = np.asarray(found)
    are_numbers = values.dtype.kind in "biuf" and len(np.unique(values.astype(np.float32))) == len(values)
    return _categories(series, codes, pd.Series(values.astype(float) if are_numbers else values.astype(str)))


def _numbers(series: pd.Series, values: np.ndarray) -> Numbers:
    if max(np.fmax.reduce(values), -np.fmin.reduce(values)) > _LARGEST:
        beyond = np.flatnonzero(np.abs(values) > _LARGEST)
        raise InputError(
            f"The column {series.name!r} holds {values[beyond[0]]:g} in row {series.index[beyond[0]]}, which is "
            "beyond float32."
        )
    return Numbers(str(series.name), values)


def _categories(series: pd.Series, codes: np.ndarray, values: pd.Series) -> Categories:
    """From `pandas.factorize`, whose code −1 is a gap."""
    are_numbers = values.dtype.kind == "f"
    written = values.tolist()
    names = [f"{value:.15g}" for value in written] if are_numbers else list(map(_tidy, written))
    if codes.min() < 0:
        written.append(math.nan if are_numbers else GAP)
        names.append(GAP)
    merged, distinct = pd.factorize(np.array(names, object))
    spellings = list(dict(zip(written, merged.tolist(), strict=True)).items())
    return Categories(str(series.name), merged.astype(np.int32)[codes], distinct.tolist(), spellings)


def _tidy(text: str) -> str:
    """Without the differences that nobody sees: of spaces, and of how an accent is stored."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def _read_text(series: pd.Series, codes: np.ndarray, values: pd.Series) -> Column | Unusable:
    """Text is a category, unless it is numbers. Those that pandas can't read are refused, not made categories."""
    text = values[:_FIRST_ROWS].str.strip()
    filled = text[text != GAP]
    if len(text) == len(values) and filled.str.lower().isin(("true", "false")).all():
        text = text.str.lower().replace({"true": "1", "false": "0"})
        filled = text[text != GAP]
    is_plain = pd.to_numeric(filled, errors="coerce").notna()
    if is_plain.mean() > 0.5 and len(values) > _FIRST_ROWS:
        text = values.str.strip()
        filled = text[text != GAP]
        is_plain = pd.to_numeric(filled, errors="coerce").notna()
    if is_plain.all() and len(text) == len(values):
        numbers = pd.to_numeric(text.where(text != GAP)).to_numpy(np.float64, na_value=np.nan)
        return _numbers(series, np.append(numbers, np.nan)[codes])
    if (odd := _spoilt_number(filled[~is_plain], int(is_plain.sum()))) is not None:
        raise InputError(
            f"The column {series.name!r} holds numbers, but row {series.index[np.argmax(codes == odd)]} has "
            f"{values[odd]!r}. Write plain numbers, with a decimal point and no units or separators, and leave gaps "
            'empty. If they are categories, give a DataFrame in which the column has the type "category".'
        )
    if len(values) > _FEW_VALUES and len(values) > np.count_nonzero(codes >= 0) / 2:
        return Unusable("an identifier or free text")
    return _categories(series, codes, values)


def _spoilt_number(others: pd.Series, plain: int) -> int | None:
    """The code of a value that spoils a column of numbers, from its `others` and how many plain numbers it has."""
    are_many = plain + len(others) > _FEW_VALUES
    patterns = (_FORMATTED_NUMBER, _NUMBER_WITH_UNIT) if are_many else (_FORMATTED_NUMBER,)
    numeric = [code for code, text in others.items() if any(pattern.fullmatch(text) for pattern in patterns)]
    if len(numeric) > len(others) / 2:
        return numeric[0]
    # A sign among numbers stands for a gap, as "?" does. So do a few words among many numbers.
    is_one_sign = plain > 1 and len(others) == 1 and not any(map(str.isalnum, others.iloc[0]))
    return others.index[0] if is_one_sign or plain > _FEW_VALUES >= len(others) > 0 else None


def read_input_column(series: pd.Series, targets: Targets, rows: int) -> Column | Unusable:
    """Judges the column by its first `rows`, which exclude any other split that was given."""
    column = read_column(series)
    if isinstance(column, Unusable):
        return column
    filled = ~column.gaps[:rows]
    if not filled.any():
        return Unusable("empty")
    if repeats_target(column, targets, rows):
        return Unusable("a copy of the target")
    if isinstance(column, Numbers) and _is_identifier(column.name, column.values[:rows], filled):
        return Unusable("an identifier")
    return column


def _is_identifier(name: str, values: np.ndarray, filled: np.ndarray) -> bool:
    """Whole numbers that are named as an identifier, or that avoid each other as no measurement would."""
    first = values[:_FIRST_ROWS][filled[:_FIRST_ROWS]]
    if (first % 1).any() or len(np.unique(first)) < len(first) / 4:
        return False
    values = values[filled]
    count, ordered = len(values), np.sort(values)
    repeats = np.count_nonzero(ordered[1:] == ordered[:-1])
    if repeats > count / 2 or count <= _FEW_VALUES or (values != np.round(values)).any():
        return False
    span = ordered[-1] - ordered[0] + 1
    repeats_by_chance = count + span * math.expm1(-count / span)
    return bool(_NAME_OF_IDENTIFIER.search(name.strip())) or repeats_by_chance >= 7 + 5 * repeats


def repeats_target(column: Column, targets: Targets, rows: int) -> bool:
    """Whether the first `rows` of the column are the target under other names, or in other units."""
    if not isinstance(targets.y, np.ndarray) or targets.y.ndim > 2:
        return False
    values = column.values if isinstance(column, Numbers) else column.codes

    def agrees(step: int) -> bool | None:
        """Judges by every `step`th row. None if those can't tell."""
        known = ~column.gaps[:rows:step]
        mine, y = values[:rows:step][known], targets.y[:rows:step][known]
        if len(y) < _FEW_VALUES or not np.ptp(y):
            return None
        if targets.classes and _is_renaming(mine, y):
            return True
        if isinstance(column, Categories) or (targets.classes and targets.class_values is None):
            return False
        y = y if targets.class_values is None else targets.class_values[y]
        return any(_is_rescaling(mine, output) for output in y.reshape(len(y), -1).T)

    # Nearly every column fails on a sample already.
    return agrees(max(1, rows // _FIRST_ROWS)) is not False and bool(agrees(1))


def _is_renaming(values: np.ndarray, classes: np.ndarray) -> bool:
    _, first, places = np.unique(classes, return_index=True, return_inverse=True)
    is_function = np.array_equal(values[first][places], values)
    return is_function and 1 < len(first) <= len(values) / 2 and len(np.unique(values[first])) == len(first)


def _is_rescaling(values: np.ndarray, target: np.ndarray) -> bool:
    return bool(np.ptp(values) and np.ptp(target) and abs(np.corrcoef(values, target)[0, 1]) > 1 - 1e-6)
