"""What a study intends to run."""

import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.networks.size import Size, measure_network
from nlrelu_tf.training.feed import Feed
from nlrelu_tf.training.loop import steps_worth
from nlrelu_tf.training.spec import RunSpec

# These say where a study runs, and not what it finds.
_NOT_IN_COMMAND = ("verbose", "dry_run", "executor", "scheduler")
_SETTINGS = ("network", "dataset", "positions", "hidden_layers", "initializer", "loss", "learning_rate", "fold", "seed")


@dataclass(frozen=True)
class Material:
    """A data set with the facts about it that many planned runs share."""

    dataset: Dataset
    _split_sizes: dict[tuple[int, int], tuple[int, int]] = field(default_factory=dict)
    _feeds: dict[Any, Feed] = field(default_factory=dict)

    def split_sizes(self, folds: int, fold: int) -> tuple[int, int]:
        if (folds, fold) not in self._split_sizes:
            training, validation = self.dataset.partition(folds, fold)
            self._split_sizes[folds, fold] = len(training), len(validation)
        return self._split_sizes[folds, fold]

    def feed(self, network: Any) -> Feed:
        if network not in self._feeds:
            self._feeds[network] = Feed.of(network, self.dataset)
        return self._feeds[network]


@dataclass(frozen=True, eq=False)
class PlannedRun:
    """A spec, its data, and any further columns for its row of the runs table."""

    spec: RunSpec
    material: Material
    labels: dict[str, Any] = field(default_factory=dict)

    @property
    def size(self) -> Size:
        shape = self.material.feed(self.spec.network).input_shape
        return measure_network(self.spec.network, shape, self.material.dataset.num_classes)

    @property
    def batch_size(self) -> int:
        return min(self.spec.batch_size, self.material.split_sizes(self.spec.folds, self.spec.fold)[0])

    @property
    def step_work(self) -> float:
        """A training step's multiply-adds: about three forward passes."""
        return 3.0 * self.batch_size * max(self.size.multiply_adds, 1)

    @cached_property
    def work(self) -> float:
        """The whole run's multiply-adds, with the final evaluation."""
        dataset = self.material.dataset
        return self.step_work * (self.spec.steps + steps_worth(len(dataset.y) + len(dataset.y_test), self.batch_size))

    def row(self) -> dict[str, Any]:
        spec, dataset = self.spec, self.material.dataset
        training, validation = self.material.split_sizes(spec.folds, spec.fold)
        return {
            "network": spec.network.name,
            "dataset": dataset.name,
            "activation": spec.activation.name,
            "beta": spec.activation.beta,
            "variant": spec.activation.label,
            **{name: getattr(spec, name) for name in ("learning_rate", "seed", "fold", "folds", "steps", "batch_size")},
            **{name: getattr(spec, name) for name in ("optimizer", "precision", "loss")},
            **{
                name: getattr(spec.network, name, None)
                for name in ("positions", "stem", "hidden_layers", "initializer")
            },
            **{"train_examples": training, "val_examples": validation, "test_examples": len(dataset.y_test)},
            **self.labels,
            "key": spec.key,
        }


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


def distinct(runs: Iterable[PlannedRun]) -> list[PlannedRun]:
    """One run for each key."""
    return list({run.spec.key: run for run in runs}.values())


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
