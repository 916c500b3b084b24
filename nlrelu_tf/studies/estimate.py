"""What a study would cost, from timed steps."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from nlrelu_tf.errors import InputError
from nlrelu_tf.execution.dispatch import Dispatcher, dispatching
from nlrelu_tf.execution.hardware import Hardware
from nlrelu_tf.execution.planned import PlannedRun, distinct
from nlrelu_tf.execution.progress import duration
from nlrelu_tf.execution.shares import worker_memory
from nlrelu_tf.machine import gigabytes
from nlrelu_tf.reports.tables import Table
from nlrelu_tf.studies.plan import varied_settings
from nlrelu_tf.studies.store import Store
from nlrelu_tf.training.loop import steps_saved

# A study with fewer multiply-adds and steps than these ends in about a minute, so it isn't worth timing.
_LONG_WORK, _LONG_STEPS = 3e12, 1_000_000


@dataclass(frozen=True, eq=False)
class DryRun:
    """A study that wasn't run.

    Attributes:
        runs: A row per planned run; `done` says whether it is stored already.
        seconds: The time that the other runs would take. Runs without a stated length count at their cap.
        memory: The bytes that each worker would need.
    """

    runs: pd.DataFrame
    seconds: float
    memory: int
    cost: str = ""
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        runs = self.runs
        left = int((~runs["done"]).sum()) if len(runs) else 0
        lines = [*self.notes, f"{len(runs)} run(s): {len(runs) - left} already stored, {left} to train."]
        if len(runs):
            varied = varied_settings(runs.astype(str).fillna("").to_dict("records"))
            roles = ["role"] if runs["role"].nunique() > 1 else []
            columns = dict.fromkeys(["network", "variant", *roles, *varied, "steps", "done"])
            lines.insert(
                0, Table("runs", "Planned runs", runs[list(columns)].astype(object).fillna("")).to_text() + "\n"
            )
        return "\n".join([*lines, self.cost] if left else lines)

    __repr__ = __str__

    def to_json(self) -> str:
        runs = json.loads(self.runs.to_json(orient="records"))
        return json.dumps(
            {"seconds": self.seconds, "memory": self.memory, "notes": list(self.notes), "runs": runs}, indent=2
        )


@dataclass(frozen=True)
class Cost:
    seconds: float
    memory: int
    sentence: str


def is_done(store: Store, key: str) -> bool:
    result = store.read_result(key)
    return result is not None and result.status != "error"


def work_saved(store: Store, run: PlannedRun) -> float:
    """The part of an unfinished run's work that its checkpoint holds."""
    return run.step_work * steps_saved(store.checkpoint_path(run.spec.key), run.batch_size)


def work_left(store: Store, runs: Sequence[PlannedRun]) -> dict[PlannedRun, float]:
    return {run: run.work - work_saved(store, run) for run in distinct(runs) if not is_done(store, run.spec.key)}


def is_long(left: dict[PlannedRun, float]) -> bool:
    return sum(left.values()) >= _LONG_WORK or sum(work / run.step_work for run, work in left.items()) >= _LONG_STEPS


def measure_cost(dispatcher: Dispatcher, hardware: Hardware, store: Store, left: dict[PlannedRun, float]) -> Cost:
    """Times a few steps of the smallest network of each family, and scales by arithmetic to the others."""

    def family(run: PlannedRun) -> tuple[str, str]:
        return run.spec.network.name.rstrip("0123456789"), run.spec.data

    probes = {family(run): run for run in sorted(left, key=lambda run: -run.size.multiply_adds)}
    ended = dispatcher.dispatch(list(probes.values()), store.checkpoint_path, only_measure=True)
    measured = {family(run): {**result.values, "memory": reply.memory} for run, result, reply in ended}
    for values in measured.values():
        if "error" in values:
            raise InputError(f"A trial step failed: {values['error']}")

    times, epochs, programs = [], [], set()
    for run, work in left.items():
        probe, values = probes[family(run)], measured[family(run)]
        seconds_for_work = values["step_seconds"] / probe.step_work
        times.append(seconds_for_work * work)
        examples = run.material.split_sizes(run.spec.folds, run.spec.fold)[0]
        epochs.append(seconds_for_work * run.step_work * examples / run.batch_size)
        if run.spec.program not in programs:
            programs.add(run.spec.program)
            times[-1] += values["compile_seconds"] * run.size.activations / max(probe.size.activations, 1)

    def on_all_workers(seconds: list[float]) -> float:
        return max(max(seconds), sum(seconds) / len(seconds) * math.ceil(len(seconds) / len(dispatcher.pool.slots())))

    seconds = on_all_workers(times)
    memory = max(
        worker_memory(list(left), on_gpu=bool(hardware.gpus)), *(values["memory"] for values in measured.values())
    )
    time = f"about {duration(seconds)}"
    if any(run.spec.recipe.until_flat for run in left):
        time = f"about {duration(10 * on_all_workers(epochs))} for every 10 epochs, and at most {duration(seconds)},"
    where = f"on {dispatcher.pool.description}, and {gigabytes(memory)} of memory per worker"
    return Cost(seconds, memory, f"Estimate from a few timed steps: {len(left):,} run(s), {time} {where}.")


def plan_only(folder: Path, runs: Sequence[PlannedRun], hardware: Hardware, notes: Sequence[str] = ()) -> DryRun:
    store, unique = Store(folder), distinct(runs)
    left = work_left(store, unique)
    table = pd.DataFrame([run.row() for run in unique]).assign(done=[run not in left for run in unique])
    if not left:
        return DryRun(table, 0.0, 0, "", notes)
    with dispatching(hardware, unique, len(unique)) as dispatcher:
        cost = measure_cost(dispatcher, hardware, store, left)
    return DryRun(table, cost.seconds, cost.memory, cost.sentence, notes)
