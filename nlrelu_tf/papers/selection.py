"""Cuts a paper's protocol down to the part that was asked for."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from nlrelu_tf.errors import InputError, one_of
from nlrelu_tf.papers.protocol import Cell, Paper
from nlrelu_tf.studies.parsing import as_list, as_numbers


@dataclass(frozen=True)
class Selection:
    """The cells to run with the items that each serves, the items that have anything left, and the cuts in words."""

    cells: dict[Cell, list[str]]
    items: list[str]
    reductions: list[str]


def select(paper: Paper, names: list[str], **cuts: Any) -> Selection:
    """`cuts` are `networks`, `activations` and `learning_rates`. Without `names`, all items are candidates."""
    items = {name: paper.items[name] for name in names or paper.items}
    everything = [cell for item in items.values() for cell in item.cells]
    kept, reductions = set(everything), []
    for option, value in cuts.items():
        if value is None or not everything:
            continue
        field = option.removesuffix("s")
        offered = list(dict.fromkeys(str(getattr(cell, field)) for cell in everything))
        value = as_numbers(option, value) if field == "learning_rate" else value
        wanted = as_list(option, value, partial(one_of, field, choices=offered))
        kept = {cell for cell in kept if str(getattr(cell, field)) in wanted}
        if len(wanted) < len(offered):
            reductions.append(f"only the {option.replace('_', ' ')} {', '.join(wanted)}")

    cells: dict[Cell, list[str]] = {}
    for name, item in items.items():
        for cell in filter(kept.__contains__, item.cells):
            cells.setdefault(cell, []).append(name)
    emptied = [name for name, item in items.items() if item.cells and kept.isdisjoint(item.cells)]
    if emptied and (names or not cells):
        raise InputError(f"No run of {paper.name} {emptied[0]} has those networks, activations and learning rates.")
    return Selection(cells, [name for name in items if name not in emptied], reductions)
