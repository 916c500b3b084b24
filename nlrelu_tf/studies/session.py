"""Takes a plan through the workers into the store."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from nlrelu_tf.errors import InputError
from nlrelu_tf.execution.dispatch import Dispatcher, dispatching
from nlrelu_tf.execution.hardware import Hardware
from nlrelu_tf.execution.planned import PlannedRun, distinct
from nlrelu_tf.execution.progress import Reporter, duration
from nlrelu_tf.studies.estimate import is_done, is_long, measure_cost, work_left, work_saved
from nlrelu_tf.studies.plan import Plan, varied_settings
from nlrelu_tf.studies.store import Store
from nlrelu_tf.training.checkpoints import load_arrays, save_arrays
from nlrelu_tf.training.result import RunResult

MOST_RUNS = 100_000


def require_few_enough(runs: int) -> None:
    if runs > MOST_RUNS:
        raise InputError(f"A study may have up to {MOST_RUNS:,} runs, and this one has {runs:,}.")


class Session:
    """One command's hold on a study's folder and workers."""

    def __init__(self, store: Store, plan: Plan, dispatcher: Dispatcher, hardware: Hardware, verbose: bool):
        self.store, self._plan, self._dispatcher, self._hardware = store, plan, dispatcher, hardware
        self._verbose, self._reporter = verbose, Reporter(verbose)
        self._kept_weights: set[str] = set()

    def announce_cost(self, runs: Sequence[PlannedRun]) -> None:
        """Says how long these runs will take, if that is long. The workers keep what they compile for it."""
        if self._verbose and is_long(left := work_left(self.store, runs)):
            self._reporter.say(measure_cost(self._dispatcher, self._hardware, self.store, left).sentence)

    def say(self, text: str) -> None:
        self._reporter.say(text)

    def run(self, runs: Sequence[PlannedRun], keep_weights: bool = False, purpose: str = "") -> None:
        """Adds runs to the plan, and trains those that have no usable record."""
        unique = distinct(runs)
        missing = [run for run in unique if not is_done(self.store, run.spec.key)]
        # Opening the pool refuses a study that can't run here, before anything in the folder changes.
        workers = f" on {self._dispatcher.pool.description}" if missing else ""
        self._plan = replace(self._plan, rows=[*self._plan.rows, *(run.row() for run in runs)])
        if aside := self.store.set_aside_if_superseded(self._plan):
            self._reporter.say(f"This folder's previous study had other runs. It is kept in {aside}.")
        self.store.write_plan(self._plan)
        for path in self.store.damaged.values():
            self._reporter.say(f"{path} is damaged; that run will be trained again.", important=True)
        if unique:
            counts = f"{len(unique) - len(missing)} already stored, {len(missing)} to train{workers}"
            self._reporter.say(f"{len(unique)} run(s){purpose}: {counts}.")
        if missing:
            self._train(missing, keep_weights)

    def keep_weights_of(self, winner: PlannedRun) -> None:
        """Trains a run again if its weights weren't kept, and drops those that this command kept of others."""
        if load_arrays(self.store.weights_path(winner.spec.key)) is None:
            self._reporter.say("The best run's weights weren't kept, so it is trained again.")
            self._train([winner], keep_weights=True)
        for key in self._kept_weights - {winner.spec.key}:
            self.store.weights_path(key).unlink(missing_ok=True)

    def _train(self, runs: list[PlannedRun], keep_weights: bool) -> None:
        saved = {run: work_saved(self.store, run) for run in runs}
        # A run may be saved at its very end, which leaves no work to share out.
        total, finished, done = max(sum(run.work - saved[run] for run in runs), 1), 0, 0.0
        varied = varied_settings(self._plan.rows)

        def show(running: list[PlannedRun]) -> None:
            partly = sum(max(run.step_work * self._dispatcher.steps_done(run) - saved[run], 0) for run in running)
            self._reporter.update(1 if finished == len(runs) else (done + partly) / total, finished, len(runs))

        ended = self._dispatcher.dispatch(runs, self.store.checkpoint_path, show, return_weights=keep_weights)
        try:
            for run, result, reply in ended:
                if reply.weights is not None:
                    save_arrays(self.store.weights_path(run.spec.key), {"weights": reply.weights})
                    self._kept_weights.add(run.spec.key)
                self.store.write_result(run.row(), result)
                finished, done = finished + 1, done + run.work - saved[run]
                self._reporter.run_ended(f"[{finished}/{len(runs)}] {_describe(run.row(), varied, result)}")
        finally:
            self._reporter.stop()


def _describe(row: dict[str, Any], varied: list[str], result: RunResult) -> str:
    name = ", ".join([row["variant"], *(f"{column.replace('_', ' ')} {row[column]}" for column in varied)])
    if result.status == "error":
        return f"{name}: error: {result.values['error']}"
    return f"{name}: {result.status} in {duration(result.values['seconds'])}"


@contextmanager
def open_session(
    folder: Path, plan: Plan, runs: Sequence[PlannedRun], hardware: Hardware, verbose: bool, at_once: int | None = None
) -> Iterator[Session]:
    """`runs` stand for the whole study, of which `at_once` (by default all) could train at the same time."""
    store = Store(folder)
    at_once = at_once or len(distinct(runs))
    try:
        with store.locked(), dispatching(hardware, runs, at_once) as dispatcher:
            session = Session(store, plan, dispatcher, hardware, verbose)
            for note in plan.notes:
                session.say(note)
            yield session
    except OSError as error:
        raise InputError(
            f"Can't write to {folder}: {error.strerror or error}. Runs that were stored are whole, "
            "and the same command will carry on from them."
        ) from error
