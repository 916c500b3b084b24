"""What a study intends to run."""

import os
import shlex
from dataclasses import dataclass, field
from typing import Any

from nlrelu_tf.tasks.scale import Scale

# These say where a study runs, and not what it finds.
_NOT_IN_COMMAND = ("verbose", "dry_run", "executor", "scheduler")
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


def repeat_command(verb: str, function: str, options: dict[str, Any], *words: str) -> str:
    """The shell command with these options, or a Python call if one of them is a live object."""
    options = {name: value for name, value in options.items() if value is not None and name not in _NOT_IN_COMMAND}

    def as_text(value: Any) -> str | None:
        if isinstance(value, list | tuple | range):
            parts = [as_text(item) for item in value]
            return None if None in parts else ",".join(map(str, parts))
        return str(value) if isinstance(value, str | int | float | os.PathLike) else None

    def as_python(value: Any) -> str:
        if isinstance(value, list | tuple | range):
            return f"[{', '.join(map(as_python, value))}]"
        if as_text(value) is not None:
            return repr(value if isinstance(value, str | int | float) else os.fspath(value))
        return getattr(value, "__name__", None) or f"<{type(value).__name__}>"

    texts = {name: as_text(value) for name, value in options.items()}
    if None not in texts.values():
        flags = (word for name, text in texts.items() for word in (f"--{name.replace('_', '-')}", str(text)))
        return shlex.join(["nlrelu", verb, *words, *flags])
    arguments = [as_python(words[0]), as_python(words[1:])] if words else []
    return (
        f"nl.{function}({', '.join([*arguments, *(f'{name}={as_python(value)}' for name, value in options.items())])})"
    )
