"""How a metric is named, which way it points, and how it is printed."""

import re
from dataclasses import dataclass

_LABELS = {
    **{name: name.upper() for name in ("auc", "f1", "rmse", "mae", "mse")},
    "r2": "R²",
    "root_mean_squared_error": "RMSE",
    "mean_absolute_error": "MAE",
    "mean_squared_error": "MSE",
}
_SHARES = re.compile(r"(.*_)?(acc|accuracy|precision|recall|io_?u)(_\d+)?")
_SCORES = re.compile(r"(.*_)?(auc|f1|f1_score|fbeta_score|r2|r2_score)(_\d+)?")


@dataclass(frozen=True)
class Scale:
    """`percent` metrics are stored as fractions, and printed as percentages with differences in points."""

    name: str
    label: str
    higher_is_better: bool
    percent: bool

    @classmethod
    def of(cls, name: str) -> "Scale":
        """By the name alone, which serves to print a column. A judged metric states its own direction."""
        is_share = bool(_SHARES.fullmatch(name))
        return cls(name, _LABELS.get(name, name.replace("_", " ")), is_share or bool(_SCORES.fullmatch(name)), is_share)
