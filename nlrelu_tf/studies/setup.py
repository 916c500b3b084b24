"""Turns the options that the kinds of study share into hardware, data and designs."""

import os
import re
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.analysis.sequential import looks
from nlrelu_tf.data.dataset import HOLDOUT, Dataset
from nlrelu_tf.data.sources import load_dataset, size_for_model
from nlrelu_tf.errors import InputError, positive_number, whole_number
from nlrelu_tf.execution.hardware import Hardware
from nlrelu_tf.execution.planned import NETWORK_OPTIONS, Material
from nlrelu_tf.execution.pools import warm_up
from nlrelu_tf.models.inspection import example_shape, model_inputs
from nlrelu_tf.models.loading import load_model, name_of
from nlrelu_tf.networks.catalogue import CatalogueNetwork, is_catalogue_name
from nlrelu_tf.studies.design import MODEL_OPTIONS, Design
from nlrelu_tf.studies.parsing import MOST_SEEDS, as_image_size, as_list, as_numbers, as_seeds, is_auto

_DEFAULT_MAX_SEEDS, _FEWEST_MAX_SEEDS = 40, 3


class Running:
    """The `RunningOptions`, checked. `options` holds only those that were given."""

    def __init__(self, options: Mapping[str, Any]):
        self.options = options
        self.hardware = Hardware(**{item.name: options.get(item.name) for item in fields(Hardware)})
        warm_up(self.hardware)
        self.verbose = bool(options.get("verbose", True))

    def folder(self, *name: str) -> Path:
        if "out" in self.options:
            return Path(self.options["out"]).expanduser()
        return Path("runs") / re.sub(r"[^\w-]+", "_", "-".join(name))


class Setup(Running):
    """The `TrainingOptions`, checked, with the network and the data loaded.

    Attributes:
        designs: One for each of `positions`.
        rates: Those that the user listed, if any.
        searches: Whether each activation's rate comes from a search.
    """

    def __init__(self, kind: str, network: Any, dataset: Any, options: Mapping[str, Any], folds: int = HOLDOUT):
        super().__init__(options)
        self.kind, self.save = kind, _read_save(options.get("save"), network)
        self.margin = positive_number("margin", options["margin"]) if "margin" in options else None
        rates = options.get("learning_rates")
        if rates is not None and "learning_rate" in options and not callable(options["learning_rate"]):
            raise InputError("learning_rate and learning_rates conflict: give one of them.")
        self.rates = [] if rates is None or is_auto(rates) else as_numbers("learning_rates", rates)
        if len(self.rates) > 1 and kind != "compare":
            raise InputError("Only compare takes several learning_rates. Give one, or 'auto'.")
        self.is_own_model = not is_catalogue_name(network)
        for name in options.keys() & (NETWORK_OPTIONS if self.is_own_model else MODEL_OPTIONS):
            whose = "the papers' networks" if self.is_own_model else "a model of your own"
            raise InputError(f"{name} applies only to {whose}. Received: {name}={options[name]!r}")
        # A GPU's memory is for the workers.
        with tf.device("CPU:0"):
            self.designs = (self._of_model if self.is_own_model else self._of_catalogue)(network, dataset, folds)
        self.design = self.designs[0]
        self.searches = is_auto(rates) or not (self.rates or self.design.rate_is_given)
        names = self.design.network.name, self.design.material.dataset.name
        self.title, self.default_folder = " on ".join(names), self.folder(kind, *names)

    def _of_model(self, source: Any, dataset: Any, folds: int) -> list[Design]:
        model = load_model(source)
        data = load_data(dataset, self.options, image_size_for(model, dataset))
        return [Design.of_model(model, name_of(source), data, self.options, folds)]

    def _of_catalogue(self, name: str, dataset: Any, folds: int) -> list[Design]:
        choices = {option: self.options.get(option) for option in NETWORK_OPTIONS}
        given = choices["positions"]
        positions = [None] if given is None else as_list("positions", given or "none", str)
        if len(positions) > 1 and self.kind != "compare":
            raise InputError(f"Only compare takes several positions. Received: positions={given!r}")
        networks = dict.fromkeys(CatalogueNetwork.parse(name, **{**choices, "positions": each}) for each in positions)
        material = Material(load_data(dataset, self.options))
        return [Design.of_catalogue(network, material, self.options, folds) for network in networks]

    def activation(self, value: Any, beta: float = 1.0) -> Activation:
        """The name of what the model holds, or `original`, means the model as written."""
        original = self.design.network.original
        parsed = Activation.parse(value, beta)
        return original if parsed.is_original or (parsed.label == original.label and not parsed.custom) else parsed

    def notes(self, activations: list[Activation]) -> list[str]:
        notes = self.design.notes()
        if any(map(self.design.calls_python, activations)):
            notes.append("A step calls back into Python, where a change can't be seen, so such runs are never reused.")
        return notes


def load_data(source: Any, options: Mapping[str, Any], image_size: Any = None) -> Dataset:
    """`image_size` serves if the options have none."""
    size = image_size if options.get("image_size") is None else as_image_size(options["image_size"])
    return load_dataset(source, options.get("archive_dir"), image_size=size, target=options.get("target"))


def image_size_for(model: keras.Model, source: Any) -> tuple[int, int] | None:
    return size_for_model(source, () if model_inputs(model) is None else example_shape(model))


def seed_counts(seeds: Any, max_seeds: Any) -> list[int]:
    """How many seeds a study has each time that it looks at its verdicts."""
    if is_auto(seeds):
        most = _DEFAULT_MAX_SEEDS if max_seeds is None else max_seeds
        return looks(whole_number("max_seeds", most, low=_FEWEST_MAX_SEEDS, high=MOST_SEEDS))
    if max_seeds is not None:
        raise InputError(f"max_seeds needs seeds='auto'. Received: seeds={seeds!r}")
    return [as_seeds(seeds)]


def _read_save(save: Any, network: Any) -> Path | None:
    if save is None:
        return None
    target = Path(save).expanduser()
    if target.suffix != ".keras" or target.is_dir():
        raise InputError(f"save must name a .keras file. Received: save={save}")
    if isinstance(network, str | os.PathLike) and target.resolve() == Path(network).expanduser().resolve():
        raise InputError(f"save would overwrite {network}, the model that this study starts from.")
    return target
