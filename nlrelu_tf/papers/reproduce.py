"""Turns a paper's protocol into a study."""

import math
from typing import Any, Unpack

import numpy as np
import pandas as pd

from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.errors import InputError, fold_name, one_of, positive_number
from nlrelu_tf.execution.planned import Material, PlannedRun
from nlrelu_tf.execution.progress import Reporter
from nlrelu_tf.networks.catalogue import CatalogueNetwork
from nlrelu_tf.papers.protocol import Cell, Paper
from nlrelu_tf.papers.reproduction import PAPERS, Reproduction
from nlrelu_tf.papers.selection import select
from nlrelu_tf.studies.estimate import DryRun, plan_only, rough_cost
from nlrelu_tf.studies.options import Running, RunningOptions, as_list, as_seeds
from nlrelu_tf.studies.plan import Plan, repeat_command
from nlrelu_tf.studies.session import open_session, require_few_enough
from nlrelu_tf.training.spec import RunSpec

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


def reproduce(
    paper: str | None = None,
    items: Any = None,
    *,
    seeds: int | None = None,
    fraction: float | None = None,
    networks: Any = None,
    activations: Any = None,
    learning_rates: Any = None,
    dataset: Any = None,
    **options: Unpack[RunningOptions],
) -> Reproduction | DryRun | pd.DataFrame:
    """Runs a paper's tables and figures, by default at its full protocol. Anything less is labelled.

    Args:
        paper: `"liu2019"` or `"pedamonti2018"`. Without one, the result is a table of all the items.
        items: Names such as `"table1"` or `"figure2"`; by default all.
        seeds: By default the paper's: 10 for Liu, and 1 for Pedamonti.
        fraction: The share of each run's steps to train, up to 1.
        networks, activations, learning_rates: Run only the protocol's cells that have one of these.
        dataset: Other data to use in place of the paper's.
        **options: `out`, `archive_dir`, `workers`, `dry_run` and the rest of `RunningOptions`.
    """
    if paper is None:
        return list_items()
    running, source = Running(options), PAPERS[one_of("paper", paper, PAPERS)]
    names = as_list("items", items, lambda name: one_of("item", name, source.items)) if items else []
    cuts = {"networks": networks, "activations": activations, "learning_rates": learning_rates}
    given = {"seeds": seeds, "fraction": fraction, **cuts, "dataset": dataset, **options}
    command = repeat_command("reproduce", "reproduce", given, source.name, *names)
    numbers = as_seeds(source.seeds if seeds is None else seeds)
    share = 1.0 if fraction is None else positive_number("fraction", fraction)
    if share > 1:
        raise InputError(f"fraction must be at most 1. Received: fraction={fraction}")
    selection = select(source, names, **cuts)
    require_few_enough(len(selection.cells) * len(numbers))

    needed = list(dict.fromkeys(cell.dataset for cell in selection.cells))
    other = running.load(dataset) if dataset is not None and needed else None
    notes: list[str] = []
    materials = {name: other or _load(name, running, notes) for name in needed}
    is_papers_own = {
        name: other is None or (isinstance(dataset, str) and fold_name(dataset) == name) for name in needed
    }
    reductions = [
        *([f"{100 * share:.3g}% of the training steps"] if share < 1 else []),
        *([f"{len(numbers)} of {source.seeds} seeds"] if len(numbers) < source.seeds else []),
        *(f"{materials[name].dataset.name} in place of {name}" for name, own in is_papers_own.items() if not own),
        *([running.precision] if running.precision != "float32" else []),
        *([f"images resized to {options['image_size']}"] if options.get("image_size") else []),
        *selection.reductions,
    ]
    runs = []
    for cell, cell_items in selection.cells.items():
        comparable = share == 1 and is_papers_own[cell.dataset] and not options.get("image_size")
        labels = {
            "items": " ".join(cell_items),
            "paper_dataset": cell.dataset,
            "fraction": share,
            "comparable": comparable,
            "protocol": "reduced" if reductions else "full",
        }
        material = materials[cell.dataset]
        runs += [
            PlannedRun(_spec(source, cell, material, share, seed, running.precision), material, labels)
            for seed in numbers
        ]

    folder = running.folder(source.name)
    notes += dict.fromkeys(note for material in materials.values() for note in material.dataset.notes)
    if running.dry_run:
        return plan_only(folder, runs, running.hardware, notes)
    if cost := rough_cost(folder, runs):
        Reporter(running.verbose).say(cost)
    plan = Plan(
        "reproduce",
        source.citation,
        command,
        notes,
        {"paper": source.name, "items": selection.items, "reductions": reductions},
    )
    with open_session(folder, plan, runs, running.hardware, running.verbose) as session:
        session.run(runs)
        study = Reproduction(folder)
        study.report()
    return study


def _load(name: str, running: Running, notes: list[str]) -> Material:
    try:
        return running.load(name)
    except InputError as error:
        if not running.dry_run:
            raise
        notes.append(f"{str(error).splitlines()[0]} Blank images of its size stand in for this estimate.")
    shape, size, validation_size = _DATA_SIZES[name]
    x, y = np.zeros((size, *shape), np.uint8), np.arange(size, dtype=np.int32) % 10
    return Material(Dataset(name, x, y, x[:_TEST_SIZE], y[:_TEST_SIZE], tuple("0123456789"), validation_size))


def _spec(paper: Paper, cell: Cell, material: Material, fraction: float, seed: int, precision: str) -> RunSpec:
    training = material.split_sizes(cell.folds, 0)[0]
    steps = cell.steps or (cell.epochs or 0) * math.ceil(training / cell.batch_size)
    return RunSpec(
        network=CatalogueNetwork.parse(
            cell.network, cell.initializer, positions=cell.positions, hidden_layers=cell.hidden_layers
        ),
        data=material.dataset.fingerprint,
        activation=Activation(cell.activation, cell.beta),
        seed=seed,
        steps=max(1, round(steps * fraction)),
        batch_size=cell.batch_size,
        learning_rate=cell.learning_rate,
        optimizer=cell.optimizer,
        precision=precision,
        loss=cell.loss,
        folds=cell.folds,
        **paper.spec_options,
    )
