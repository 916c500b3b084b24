"""Turns a paper's protocol into a study."""

from dataclasses import replace
from typing import Any, Literal, Unpack, overload

import numpy as np
import pandas as pd

from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.errors import InputError, fold_name, one_of, positive_number
from nlrelu_tf.execution.planned import Material
from nlrelu_tf.networks.catalogue import CatalogueNetwork
from nlrelu_tf.papers.protocol import Cell
from nlrelu_tf.papers.reproduction import PAPERS, Reproduction
from nlrelu_tf.papers.selection import select
from nlrelu_tf.studies.command import repeat_command
from nlrelu_tf.studies.design import Design
from nlrelu_tf.studies.driver import write_outputs
from nlrelu_tf.studies.estimate import DryRun, plan_only
from nlrelu_tf.studies.options import ReproduceOptions, spells_out, stated
from nlrelu_tf.studies.parsing import as_list, as_seeds
from nlrelu_tf.studies.plan import Plan
from nlrelu_tf.studies.recipes import read_precision
from nlrelu_tf.studies.session import open_session, require_few_enough
from nlrelu_tf.studies.setup import Running, load_data

# An example's shape, the training set's size, and how much of it is the source's own validation split.
_DATA_SIZES = {"mnist": ((28, 28, 1), 60_000, 10_000), "cifar10": ((32, 32, 3), 50_000, 0)}
_TEST_SIZE = 10_000


def list_items() -> pd.DataFrame:
    rows = [
        (paper.name, name, len(item.cells) * paper.seeds, item.title)
        for paper in PAPERS.values()
        for name, item in paper.items.items()
    ]
    return pd.DataFrame(rows, columns=["paper", "item", "runs", "title"])


# fmt: off
@overload
def reproduce(paper: None = ...) -> pd.DataFrame: ...
@overload
def reproduce(paper: str, items: Any = ..., *, dry_run: Literal[False] = ...,
              **options: Unpack[ReproduceOptions]) -> Reproduction: ...
@overload
def reproduce(paper: str, items: Any = ..., *, dry_run: Literal[True],
              **options: Unpack[ReproduceOptions]) -> DryRun: ...
@overload
def reproduce(paper: str | None, items: Any = ..., *, dry_run: bool,
              **options: Unpack[ReproduceOptions]) -> Reproduction | DryRun | pd.DataFrame: ...
# fmt: on
@spells_out(ReproduceOptions)
def reproduce(
    paper: str | None = None, items: Any = None, *, dry_run: bool = False, **options: Unpack[ReproduceOptions]
) -> Reproduction | DryRun | pd.DataFrame:
    """Runs a paper's tables and figures, by default at its full protocol. Anything less is labelled.

    Args:
        paper: `"liu2019"` or `"pedamonti2018"`. Without one, the result is a table of all the items.
        items: Names such as `"table1"` or `"figure2"`; by default all.
        dry_run: List the runs, estimate time and memory, and train nothing.
        **options
    """
    given = stated(options, ReproduceOptions)
    if paper is None:
        return list_items()
    source = PAPERS[one_of("paper", paper, PAPERS)]
    names = as_list("items", items, lambda name: one_of("item", name, source.items)) if items else []
    command = repeat_command("reproduce", "reproduce", given, source.name, *names)
    seeds, share = as_seeds(given.get("seeds", source.seeds)), positive_number("fraction", given.get("fraction", 1))
    if share > 1:
        raise InputError(f"fraction must be at most 1. Received: fraction={share}")
    selection = select(
        source, names, **{name: given.get(name) for name in ("networks", "activations", "learning_rates")}
    )
    require_few_enough(len(selection.cells) * seeds)

    running, dataset, precision = Running(given), given.get("dataset"), read_precision(given, None)[1]
    needed = list(dict.fromkeys(cell.dataset for cell in selection.cells))
    other = Material(load_data(dataset, given)) if dataset is not None and needed else None
    notes: list[str] = []
    materials = {name: other or _load(name, running, notes if dry_run else None) for name in needed}
    is_papers_own = {
        name: other is None or (isinstance(dataset, str) and fold_name(dataset) == name) for name in needed
    }
    reductions = [
        *([f"{100 * share:.3g}% of the training steps"] if share < 1 else []),
        *([f"{seeds} of {source.seeds} seeds"] if seeds < source.seeds else []),
        *(f"{materials[name].dataset.name} in place of {name}" for name, own in is_papers_own.items() if not own),
        *([precision] if precision != "float32" else []),
        *([f"images resized to {given['image_size']}"] if "image_size" in given else []),
        *selection.reductions,
    ]
    runs = []
    for cell, cell_items in selection.cells.items():
        labels: dict[str, Any] = {
            "items": " ".join(cell_items),
            "paper_dataset": cell.dataset,
            "fraction": share,
            "comparable": share == 1 and is_papers_own[cell.dataset] and "image_size" not in given,
            "protocol": "reduced" if reductions else "full",
            "loss": cell.loss,
        }
        design = replace(_design(cell, materials[cell.dataset], share, precision), diagnose=source.diagnoses)
        activation = Activation.parse(cell.activation, cell.beta or 1.0)
        runs += [design.planned(activation, seed, **labels) for seed in range(seeds)]

    folder = running.folder(source.name)
    notes += dict.fromkeys(note for material in materials.values() for note in material.dataset.notes)
    if dry_run:
        return plan_only(folder, runs, running.hardware, notes)
    details = {"paper": source.name, "items": selection.items, "reductions": reductions}
    plan = Plan("reproduce", source.citation, command, notes, details)
    with open_session(folder, plan, runs, running.hardware, running.verbose) as session:
        session.announce_cost(runs)
        session.run(runs)
        study = Reproduction(folder)
        write_outputs(study, given)
    return study


def _load(name: str, running: Running, notes: list[str] | None) -> Material:
    """With `notes`, which is for an estimate, blank images stand in for data that can't be had."""
    try:
        return Material(load_data(name, running.options))
    except InputError as error:
        if notes is None:
            raise
        notes.append(f"{str(error).splitlines()[0]} Blank images of its size stand in for this estimate.")
    shape, size, validation_size = _DATA_SIZES[name]
    x, y = np.zeros((size, *shape), np.uint8), np.arange(size, dtype=np.int32) % 10
    return Material(Dataset(name, x, y, x[:_TEST_SIZE], y[:_TEST_SIZE], tuple("0123456789"), validation_size))


def _design(cell: Cell, material: Material, fraction: float, precision: str) -> Design:
    """A protocol states everything, so nothing is searched for and no run stops early."""
    options = {
        "task": "classification",
        "metric": "accuracy",
        "precision": precision,
        **{name: getattr(cell, name) for name in ("optimizer", "learning_rate", "batch_size")},
        **({"steps": cell.steps} if cell.steps else {"epochs": cell.epochs}),
        **({} if cell.loss == "logits" else {"loss": cell.loss}),
    }
    network = CatalogueNetwork.parse(
        cell.network, cell.initializer, positions=cell.positions, hidden_layers=cell.hidden_layers
    )
    design = Design.of_catalogue(network, material, options, cell.folds)
    return replace(design, recipe=replace(design.recipe, steps=max(1, round(design.recipe.steps * fraction))))
