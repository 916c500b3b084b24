"""Trains or times a worker's runs, and keeps the latest compiled programs for the next."""

import gc
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.training.batches import Batches
from nlrelu_tf.training.loop import train_run
from nlrelu_tf.training.result import RunResult
from nlrelu_tf.training.spec import RunSpec
from nlrelu_tf.training.trainer import Trainer

_DIAGNOSED_EXAMPLES = 500
_MEASURED_SECONDS = 1.0
# For a small network compiling is most of a run, and keeping its program costs little. A large one is kept alone.
_PROGRAMS_KEPT, _MOST_FLOATS_KEPT = 4, 5_000_000


class Runner:
    def __init__(self) -> None:
        # The latest comes last.
        self._trainers: dict[tuple[str, Any], Trainer] = {}

    def train(
        self,
        spec: RunSpec,
        dataset: Dataset,
        strategy: Any,
        checkpoint: Path,
        on_progress: Callable[[float], object],
        checkpoint_seconds: float,
    ) -> RunResult:
        trainer = self._trainer_for(spec, dataset, strategy)
        result = train_run(trainer, spec, checkpoint, on_progress, checkpoint_seconds)
        health = _activation_health(trainer) if spec.diagnose and result.status != "diverged" else {}
        trainer.use(None)
        return replace(result, values={**result.values, **health})

    def measure(self, spec: RunSpec, dataset: Dataset, strategy: Any) -> dict[str, float]:
        """`compile_seconds` and `step_seconds`, from a few steps."""
        began = time.perf_counter()
        trainer = self._trainer_for(spec, dataset, strategy)
        # With a rate of 0 the loss stays finite, so every step is really taken.
        trainer.start(replace(spec, recipe=replace(spec.recipe, learning_rate=0.0)))
        rows = Batches(trainer.splits["train"].indices, spec.recipe.batch_size, spec.seed).starting_at(0)
        trainer.train(rows[:1])
        trainer.evaluator.score(trainer.sample("train", trainer.evaluator.batch_size))
        ready, steps = time.perf_counter(), 0
        while time.perf_counter() - ready < _MEASURED_SECONDS:
            steps += trainer.train(rows[: steps + 1])[0]
        trainer.use(None)
        return {"compile_seconds": ready - began, "step_seconds": (time.perf_counter() - ready) / steps}

    def weights(self) -> list[np.ndarray]:
        """Those that the latest run was scored with."""
        return [weight.numpy() for weight in next(reversed(self._trainers.values())).learner.model.weights]

    def release(self) -> None:
        if self._trainers:
            self._trainers.clear()
            gc.collect()

    def _trainer_for(self, spec: RunSpec, dataset: Dataset, strategy: Any) -> Trainer:
        trainer = self._trainers.pop((spec.program, strategy), None)
        if trainer is None:
            self._make_room()
            trainer = Trainer(spec, dataset, strategy)
        trainer.use(dataset)
        self._trainers[spec.program, strategy] = trainer
        return trainer

    def _make_room(self) -> None:
        def is_cheap(trainer: Trainer) -> bool:
            floats = trainer.size.parameters + trainer.size.activations * trainer.spec.recipe.batch_size
            return floats <= _MOST_FLOATS_KEPT

        cheap = [name for name, trainer in self._trainers.items() if is_cheap(trainer)]
        if len(cheap) < len(self._trainers) or len(cheap) >= _PROGRAMS_KEPT:
            first_kept = max(0, len(cheap) + 1 - _PROGRAMS_KEPT)
            self._trainers = {name: self._trainers[name] for name in cheap[first_kept:]}
            gc.collect()


def _activation_health(trainer: Trainer) -> dict[str, float]:
    # Only the papers' protocols ask for this, and pandas is slow to import.
    from nlrelu_tf.analysis.diagnostics import diagnose

    learner, x = trainer.learner, trainer.dataset.x
    if not learner.seeded.studied:
        return {}
    table = diagnose(learner.model, learner.recipe.feed(x[:: max(1, len(x) // _DIAGNOSED_EXAMPLES)]).numpy())
    return {
        "dead_fraction": float(table["dead_fraction"].mean()),
        "bias_shift": float(table["mean"].abs().mean()),
        "variance_spread": float(table["variance_spread"].iloc[0]),
    }
