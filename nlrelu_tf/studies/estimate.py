"""What a study would cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from nlrelu_tf.errors import InputError
from nlrelu_tf.execution.dispatch import dispatching
from nlrelu_tf.execution.hardware import Hardware
from nlrelu_tf.execution.planned import PlannedRun, distinct
from nlrelu_tf.execution.progress import duration
from nlrelu_tf.execution.shares import worker_memory
from nlrelu_tf.machine import core_count, gigabytes
from nlrelu_tf.reports.tables import Table
from nlrelu_tf.studies.plan import varied_settings
from nlrelu_tf.studies.session import is_done, work_saved
from nlrelu_tf.studies.store import Store

_TYPICAL_MULTIPLY_ADDS_PER_SECOND = 40e9


@dataclass(frozen=True, eq=False)
class DryRun:
    """A study that wasn't run.

    Attributes:
        runs: A row per planned run; `done` says whether it is stored already.
        seconds: The time that the other runs would take.
        memory: The bytes that each worker would need.
    """

    runs: pd.DataFrame
    seconds: float
    memory: int
    workers: str
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        runs = self.runs
        left = int((~runs["done"]).sum()) if len(runs) else 0
        lines = [*self.notes, f"{len(runs)} run(s): {len(runs) - left} already stored, {left} to train."]
        if len(runs):
            columns = dict.fromkeys(
                [
                    "network",
                    "variant",
                    *varied_settings(runs.astype(str).fillna("").to_dict("records")),
                    "steps",
                    "done",
                ]
            )
            cells = runs[list(columns)].astype(object).fillna("")
            lines.insert(0, Table("runs", "Planned runs", cells).to_text() + "\n")
        if left:
            cost = (
                f"about {duration(self.seconds)} on {self.workers}, and {gigabytes(self.memory)} of memory per worker"
            )
            lines.append(f"Estimate from a few measured steps: {cost}.")
        return "\n".join(lines)

    __repr__ = __str__


def _work_left(store: Store, runs: Sequence[PlannedRun]) -> dict[PlannedRun, float]:
    return {run: run.work - work_saved(store, run) for run in distinct(runs) if not is_done(store, run.spec.key)}


def rough_cost(folder: Path, runs: Sequence[PlannedRun]) -> str | None:
    """An instant estimate for the runs that aren't stored, if there are any, from their arithmetic."""
    left = _work_left(Store(folder), runs)
    if not left:
        return None
    seconds, cores = sum(left.values()) / _TYPICAL_MULTIPLY_ADDS_PER_SECOND, core_count()
    return (
        f"Estimated cost: {len(left):,} run(s) of {sum(run.spec.steps for run in left):,} steps in all, roughly "
        f"{duration(seconds / cores)} on {cores} CPU core(s). --dry-run measures it on your hardware."
    )


def plan_only(folder: Path, runs: Sequence[PlannedRun], hardware: Hardware, notes: Sequence[str] = ()) -> DryRun:
    """Times a few steps of the smallest network of each family, and scales by arithmetic to the others."""
    store, unique = Store(folder), distinct(runs)
    left = _work_left(store, unique)
    table = pd.DataFrame([run.row() for run in unique]).assign(done=[run not in left for run in unique])
    if not left:
        return DryRun(table, 0.0, 0, "", notes)

    def family(run: PlannedRun) -> tuple[str, str]:
        return run.spec.network.name.rstrip("0123456789"), run.spec.data

    probes = {family(run): run for run in sorted(left, key=lambda run: -run.size.multiply_adds)}
    with dispatching(hardware, unique, len(unique)) as dispatcher:
        ended = dispatcher.dispatch(list(probes.values()), store.checkpoint_path, only_measure=True)
        measured = {family(run): {**result.values, "memory": reply.memory} for run, result, reply in ended}
        lanes, workers = len(dispatcher.pool.slots()), dispatcher.pool.description
    for values in measured.values():
        if "error" in values:
            raise InputError(f"A trial step failed: {values['error']}")

    times, programs = [], set()
    for run, work in left.items():
        probe, values = probes[family(run)], measured[family(run)]
        seconds = values["step_seconds"] * work / probe.step_work
        if run.spec.program not in programs:
            programs.add(run.spec.program)
            seconds += values["compile_seconds"] * run.size.activations / probe.size.activations
        times.append(seconds)
    rounds = math.ceil(len(times) / lanes)
    seconds = max(max(times), sum(times) / len(times) * rounds)
    memory = max(worker_memory(list(left)), *(values["memory"] for values in measured.values()))
    return DryRun(table, seconds, memory, workers, notes)
