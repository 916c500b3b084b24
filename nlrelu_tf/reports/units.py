"""Prints a metric's scores and differences in its own units."""

import math
from dataclasses import dataclass

from nlrelu_tf.reports.tables import MISSING
from nlrelu_tf.tasks.scale import Scale

_SPLITS = {"train": "Training", "val": "Validation", "test": "Test"}
_MOST_DECIMALS = 17


@dataclass(frozen=True)
class Units:
    scale: Scale

    @property
    def factor(self) -> int:
        return 100 if self.scale.percent else 1

    def heading(self, split: str) -> str:
        return f"{_SPLITS[split]} {self.scale.label}" + (" (%)" if self.scale.percent else "")

    def difference_in(self, split: str = "test") -> str:
        """The words that follow a difference."""
        name = f"{_SPLITS[split].lower()} {self.scale.label}"
        return f"points of {name}" if self.scale.percent else f"in {name}"

    def score(self, mean: float, deviation: float = math.nan) -> str:
        if not math.isfinite(mean):
            return MISSING
        decimals = 2 if self.scale.percent else _decimals(mean, 4)
        return " ± ".join(
            f"{self.factor * value:z.{decimals}f}" for value in (mean, deviation) if not math.isnan(value)
        )

    def margin(self, margin: float) -> str:
        return MISSING if math.isnan(margin) else f"{self.factor * margin:.12g}"

    def margin_in_words(self, margin: float) -> str:
        text = self.margin(margin)
        return f"{text} point{'' if text == '1' else 's'}" if self.scale.percent else text

    def difference(self, mean: float, low: float, high: float, margin: float = math.nan) -> tuple[str, str]:
        """A difference and its interval, with the digits to show which side of 0 and of the margin each end is on."""
        if math.isnan(mean):
            return MISSING, MISSING
        mean, low, high = (self.factor * value for value in (mean, low, high))
        decimals = 2 if self.scale.percent else _decimals(mean if math.isnan(low) else (high - low) / 2, 2)
        if math.isnan(low):
            return f"{mean:+z.{decimals}f}", MISSING
        edges = [0.0] if math.isnan(margin) else [0.0, float(self.margin(margin)), -float(self.margin(margin))]

        def sides(value: float) -> list[tuple[bool, bool]]:
            return [(value < edge, value > edge) for edge in edges]

        while decimals < _MOST_DECIMALS and any(sides(round(end, decimals)) != sides(end) for end in (low, high)):
            decimals += 1
        return f"{mean:+z.{decimals}f}", f"[{low:+z.{decimals}f}, {high:+z.{decimals}f}]"


def units_of(column: str, judged: Scale) -> Units:
    """Those of a column such as `val_loss`."""
    name = column.partition("_")[2]
    return Units(judged if name == judged.name else Scale.of(name))


def _decimals(value: float, significant: int) -> int:
    return max(significant - 1 - math.floor(math.log10(abs(value))), 0) if value else significant - 1
