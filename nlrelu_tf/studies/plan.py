"""What a study intends to run."""

from dataclasses import dataclass, field
from typing import Any

from nlrelu_tf.tasks.scale import Scale

_SETTINGS = ("network", "dataset", "positions", "hidden_layers", "initializer", "loss", "learning_rate", "fold", "seed")


@dataclass(frozen=True)
class Plan:
    """A study's `study.json`.

    Attributes:
        kind: `train`, `compare`, `tune` or `reproduce`.
        details: Whatever else that kind needs to judge its runs.
        rows: Each planned run's columns, with the key of its record.
    """

    kind: str
    title: str
    command: str
    notes: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    rows: list[dict[str, Any]] = field(default_factory=list)

    @property
    def scale(self) -> Scale:
        """That of the judged metric."""
        return Scale(**self.details["metric"]) if "metric" in self.details else Scale.of("accuracy")

    @property
    def scored_rows(self) -> list[dict[str, Any]]:
        """All but the trials of a search for learning rates."""
        return [row for row in self.rows if row.get("role", "scored") == "scored"]


def varied_settings(rows: list[dict[str, Any]]) -> list[str]:
    """The columns that, with the activation, tell these runs apart."""
    return [name for name in _SETTINGS if len({row[name] for row in rows}) > 1]
