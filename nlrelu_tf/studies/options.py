"""The options that the kinds of study share, checked and turned into planned runs."""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import fields
from pathlib import Path
from typing import Any, TypedDict, TypeVar

from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.data.dataset import HOLDOUT
from nlrelu_tf.data.sources import load_dataset, size_for_model
from nlrelu_tf.errors import InputError, one_of, positive_number, whole_number
from nlrelu_tf.execution.hardware import Hardware
from nlrelu_tf.execution.planned import Material, PlannedRun
from nlrelu_tf.models.user import UserNetwork
from nlrelu_tf.networks.sources import Network, resolve_network
from nlrelu_tf.training.optimizers import OPTIMIZERS
from nlrelu_tf.training.spec import PRECISIONS, RunSpec

PAPER_BETAS = "0.60:1.20:0.05"
MOST_SEEDS, MOST_BETAS = 10_000, 1000
_DEFAULT_EPOCHS, _DEFAULT_BATCH_SIZE = 10, 100
_NETWORK_OPTIONS = ("positions", "stem", "hidden_layers", "initializer")
_Item = TypeVar("_Item")


class RunningOptions(TypedDict, total=False):
    """Options of every study. docs/studies.md describes each."""

    out: str | os.PathLike[str] | None
    archive_dir: str | os.PathLike[str] | None
    image_size: int | tuple[int, int] | None
    precision: str | None
    workers: int | None
    strategy: Any
    logical_cpus: int | None
    scheduler: str | None
    executor: Executor | None
    dry_run: bool
    verbose: bool


class TrainingOptions(RunningOptions, total=False):
    """Options of the studies whose protocol is the user's own."""

    epochs: int | None
    steps: int | None
    batch_size: int | None
    learning_rate: float | None
    optimizer: str | None
    positions: Any
    stem: str | None
    hidden_layers: int | None
    initializer: str | None


def as_list(name: str, value: Any, parse: Callable[[Any], _Item]) -> list[_Item]:
    """The distinct items of a sequence, of a comma-separated text, or of a lone value."""
    if isinstance(value, str):
        value = [part.strip() for part in value.split(",") if part.strip()]
    items = list(dict.fromkeys(map(parse, value if isinstance(value, Iterable) else [value])))
    if not items:
        raise InputError(f"{name} is empty.")
    return items


def as_numbers(name: str, value: Any) -> list[float]:
    def parse(item: Any) -> float:
        try:
            item = float(item) if isinstance(item, str) else item
        except ValueError:
            raise InputError(f"{name} must be numbers with commas between them. Received: {name}={value!r}") from None
        # Sums such as 0.6 + 0.05 * 2 must name the same run as 0.7.
        return float(f"{positive_number(name, item):.12g}")

    return as_list(name, value, parse)


def parse_betas(betas: Any) -> list[float]:
    """From numbers, or from "first:last:step" with the last included."""
    if not isinstance(betas, str) or ":" not in betas:
        values = as_numbers("betas", betas)
    elif betas.count(":") != 2:
        raise InputError(f"Write a range of betas as first:last:step, such as {PAPER_BETAS}. Received: betas={betas!r}")
    else:
        first, last, step = (as_numbers("betas", [part])[0] for part in betas.split(":"))
        if last < first:
            raise InputError(f"A range of betas must rise. Received: betas={betas!r}")
        count = math.floor(min((last - first) / step, MOST_BETAS) + 1e-9) + 1
        values = as_numbers("betas", [first + number * step for number in range(count)])
    if len(values) > MOST_BETAS:
        raise InputError(f"A search may have up to {MOST_BETAS:,} values of beta.")
    return sorted(values)


def as_seeds(seeds: Any) -> range:
    return range(whole_number("seeds", seeds, high=MOST_SEEDS))


class Running:
    """The checked `RunningOptions`."""

    def __init__(self, options: Mapping[str, Any], known: Any = RunningOptions):
        for name in options.keys() - known.__annotations__.keys():
            raise TypeError(f"Unexpected option {name!r}. The options are: {', '.join(known.__annotations__)}")
        self.options = {name: value for name, value in options.items() if value is not None}
        self.hardware = Hardware(**{item.name: self.options.get(item.name) for item in fields(Hardware)})
        self.precision = one_of("precision", self.options.get("precision", "float32"), PRECISIONS)
        self.dry_run, self.verbose = bool(self.options.get("dry_run")), bool(self.options.get("verbose", True))

    def load(self, dataset: Any, image_size: Any = None) -> Material:
        size = self.options.get("image_size", image_size)
        return Material(load_dataset(dataset, self.options.get("archive_dir"), image_size=size))

    def folder(self, *name: str) -> Path:
        if "out" in self.options:
            return Path(self.options["out"]).expanduser()
        return Path("runs") / re.sub(r"[^\w-]+", "_", "-".join(name))


class Setup(Running):
    """The checked `TrainingOptions`, with the network and the data loaded. There is a network for each `positions`."""

    def __init__(self, network: Any, dataset: Any, options: Mapping[str, Any], several_positions: bool = False):
        super().__init__(options, TrainingOptions)
        given = self.options
        if "steps" in given and "epochs" in given:
            raise InputError("steps and epochs conflict: give one of them.")
        self._steps = whole_number("steps", given["steps"]) if "steps" in given else None
        self._epochs = whole_number("epochs", given.get("epochs", _DEFAULT_EPOCHS), high=1_000_000)
        self._batch_size = whole_number("batch_size", given.get("batch_size", _DEFAULT_BATCH_SIZE))
        self._optimizer = one_of("optimizer", given.get("optimizer", "adam"), OPTIMIZERS)
        rate = positive_number("learning_rate", given["learning_rate"]) if "learning_rate" in given else None

        choices = {name: given.get(name) for name in _NETWORK_OPTIONS}
        positions = as_list("positions", given["positions"] or "none", str) if "positions" in given else [None]
        if len(positions) > 1 and not several_positions:
            raise InputError(f"Only compare takes several positions. Received: positions={given['positions']!r}")
        self.networks = list(
            dict.fromkeys(resolve_network(network, **{**choices, "positions": each}) for each in positions)
        )
        self.network = self.networks[0]
        self.learning_rate = rate or OPTIMIZERS[self._optimizer].learning_rate or self.network.learning_rate
        wanted = self.network.input_shape if isinstance(self.network, UserNetwork) else ()
        self.material = self.load(dataset, size_for_model(dataset, wanted))
        self.title = f"{self.network.name} on {self.material.dataset.name}"

    def default_folder(self, kind: str) -> Path:
        return self.folder(kind, self.network.name, self.material.dataset.name)

    def planned(
        self,
        activation: Activation,
        seed: int,
        learning_rate: float | None = None,
        network: Network | None = None,
        folds: int = HOLDOUT,
        fold: int = 0,
    ) -> PlannedRun:
        network = network or self.network
        # Folds differ in size by an example, which mustn't change their length.
        per_epoch = math.ceil(self.material.split_sizes(folds, 0)[0] / self._batch_size)
        spec = RunSpec(
            network=network,
            data=self.material.dataset.fingerprint,
            activation=activation,
            seed=seed,
            steps=self._steps or self._epochs * per_epoch,
            batch_size=self._batch_size,
            learning_rate=learning_rate or self.learning_rate,
            optimizer=self._optimizer,
            precision=self.precision,
            folds=folds,
            fold=fold,
        )
        place = f" at {getattr(network, 'positions', '')}" if len(self.networks) > 1 else ""
        run = PlannedRun(spec, self.material, {"variant": activation.label + place})
        run.size  # noqa: B018 - A network that doesn't fit the data fails here, before anything is written.
        return run

    def notes(self, folds: int = HOLDOUT) -> list[str]:
        """What is done to the data and the model."""
        dataset = self.material.dataset
        training, validation = self.material.split_sizes(folds, 0)
        how = (
            f"one of {folds} stratified folds"
            if folds > HOLDOUT
            else "the source's own split"
            if dataset.validation_size
            else "a stratified tenth"
        )
        sizes = f"{training:,} examples train, {validation:,} validate ({how}) and {len(dataset.y_test):,} test."
        replaced = (
            [self.network.sites.describe("Each activation replaces")] if isinstance(self.network, UserNetwork) else []
        )
        return [*dataset.notes, f"{sizes} {self.material.feed(self.network).note}", *replaced]

    def details(self) -> dict[str, Any]:
        return {"classes": list(self.material.dataset.classes)}
