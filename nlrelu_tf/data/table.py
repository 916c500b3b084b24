"""How a table's columns become a matrix, in NumPy for a study and in stock Keras layers for a saved model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import keras

GAP = ""
# NaN equals nothing, so this stands in for it.
_FOR_NAN = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class NumberColumn:
    """A number or a boolean. A gap becomes `fill`, and is marked in a second feature if training has seen gaps."""

    name: str
    fill: float
    marks_gaps: bool

    @property
    def features(self) -> tuple[str, ...]:
        return (self.name, f"{self.name} is missing") if self.marks_gaps else (self.name,)

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        gaps = np.isnan(values)
        out[:, 0] = np.where(gaps, self.fill, values)
        if self.marks_gaps:
            out[:, 1] = gaps

    def layers(self, prefix: str) -> tuple[Any, list[Any]]:
        import keras

        raw = _input(self.name, "float32", prefix)
        column = keras.ops.expand_dims(raw, -1)
        gaps = keras.ops.isnan(column)
        filled = keras.ops.where(gaps, self.fill, column)
        return raw, [filled, keras.ops.cast(gaps, "float32")] if self.marks_gaps else [filled]


@dataclass(frozen=True)
class CategoryColumn:
    """A feature for each category. Any other value sets none of them.

    Attributes:
        categories: Their names. GAP is one of them if training has seen gaps.
        places: For each value as the table spells it, its place in `categories`. These are all text or all numbers,
            where NaN is the gap.
    """

    name: str
    categories: tuple[str, ...]
    places: tuple[tuple[str | float, int], ...]

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(f"{self.name} is {category or 'missing'}" for category in self.categories)

    def encode(self, places: np.ndarray, out: np.ndarray) -> None:
        """From each row's place in `categories`, or −1."""
        out.T[:] = np.arange(len(self.categories), dtype=places.dtype)[:, None] == places

    def layers(self, prefix: str) -> tuple[Any, list[Any]]:
        import keras

        values, places = zip(*self.places, strict=True)
        if isinstance(values[0], str):
            raw = _input(self.name, "string", prefix)
            index = keras.layers.StringLookup(vocabulary=list(values), name=f"{prefix}_lookup")(raw)
        else:
            raw = _input(self.name, "float32", prefix)
            column = keras.ops.expand_dims(keras.ops.where(keras.ops.isnan(raw), _FOR_NAN, raw), -1)
            known = np.nan_to_num(np.array(values, np.float32), nan=_FOR_NAN)
            matches = keras.ops.cast(keras.ops.equal(column, known), "int32")
            index = keras.ops.sum(matches * np.arange(1, len(values) + 1, dtype=np.int32), axis=-1)
        # Row 0 is for the values that training never saw.
        rows = np.zeros((len(values) + 1, len(self.categories)), np.float32)
        rows[np.arange(1, len(rows)), places] = 1
        one_hot = keras.layers.Embedding(*rows.shape, trainable=False, dtype="float32", name=f"{prefix}_one_hot")
        features = one_hot(index)
        one_hot.set_weights([rows])
        return raw, [features]


def _input(column: str, dtype: str, other_name: str) -> Any:
    import keras

    # A layer's name can't hold a slash. The model's dict of inputs still has the column's own name.
    return keras.Input((), dtype=dtype, name=column if column and "/" not in column else other_name)


@dataclass(frozen=True)
class Table:
    """The columns that are learned from, in the order of their features in `Dataset.x`."""

    columns: tuple[NumberColumn | CategoryColumn, ...]

    @property
    def features(self) -> tuple[str, ...]:
        """A name for each column of `Dataset.x`."""
        return tuple(feature for column in self.columns for feature in column.features)

    def attach(self, model: "keras.Model") -> "keras.Model":
        """`model` behind stock layers, so that it takes a dict of the raw columns."""
        import keras

        inputs, features = {}, []
        for place, column in enumerate(self.columns):
            inputs[column.name], encoded = column.layers(f"column_{place}")
            features += encoded
        x = keras.layers.Concatenate(dtype="float32", name="table_features")(features) if features[1:] else features[0]
        return keras.Model(inputs, model(x), name=f"{model.name}_on_columns")
