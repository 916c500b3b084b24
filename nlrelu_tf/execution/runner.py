"""Trains or times a worker's runs, and keeps the latest compiled program for the next."""

import gc
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from nlrelu_tf.analysis.diagnostics import diagnose
from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.training.loop import Batches, train_run
from nlrelu_tf.training.result import RunResult
from nlrelu_tf.training.spec import RunSpec
from nlrelu_tf.training.step import Progress
from nlrelu_tf.training.trainer import Trainer

_DIAGNOSED_EXAMPLES = 500
_MEASURED_SECONDS = 1.0


class Runner:
    def __init__(self) -> None:
        self._trainer: Any = None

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
        return replace(result, values={**result.values, **health})

    def measure(self, spec: RunSpec, dataset: Dataset, strategy: Any) -> dict[str, float]:
        """`compile_seconds` and `step_seconds`, from a few steps."""
        began = time.perf_counter()
        return _measure(self._trainer_for(spec, dataset, strategy), spec, began)

    def weights(self) -> list[np.ndarray]:
        """Those that the latest run was scored with."""
        return [weight.numpy() for weight in self._trainer.model.weights]

    def release(self) -> None:
        if self._trainer is not None:
            self._trainer = None
            gc.collect()

    def _trainer_for(self, spec: RunSpec, dataset: Dataset, strategy: Any) -> Trainer:
        wanted = (spec.program, strategy or tf.distribute.get_strategy())
        if self._trainer is None or (self._trainer.spec.program, self._trainer.strategy) != wanted:
            self.release()
            self._trainer = Trainer(spec, dataset, strategy)
        return self._trainer


def _measure(trainer: Trainer, spec: RunSpec, began: float) -> dict[str, float]:
    data = trainer.dataset
    training = data.partition(spec.folds, spec.fold)[0]
    rows = Batches(training, spec.batch_size, spec.seed).at(0)[0]
    # With a rate of 0 the loss stays finite, so every step is really taken.
    trainer.start(replace(spec, learning_rate=0.0), rows)
    trainer.train(rows, 0, 1, Progress())
    trainer.evaluate(data.x, data.y, training[:1])
    ready, steps = time.perf_counter(), 0
    while time.perf_counter() - ready < _MEASURED_SECONDS:
        steps += trainer.train(rows, 0, min(len(rows), steps + 1), Progress())[0]
    return {
        "compile_seconds": ready - began,
        "step_seconds": (time.perf_counter() - ready) / steps,
    }


def _activation_health(trainer: Trainer) -> dict[str, float]:
    if not any(map(trainer.spec.network.is_studied, trainer.model.layers)):
        return {}
    x = trainer.dataset.x
    table = diagnose(trainer.model, trainer.feed(x[:: max(1, len(x) // _DIAGNOSED_EXAMPLES)]).numpy())
    return {
        "dead_fraction": float(table["dead_fraction"].mean()),
        "bias_shift": float(table["mean"].abs().mean()),
        "variance_spread": float(table["variance_spread"].iloc[0]),
    }
