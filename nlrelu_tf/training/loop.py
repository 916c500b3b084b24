"""The training loop: one RunSpec in, one RunResult out."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from nlrelu_tf.training.checkpoints import load_arrays, save_arrays
from nlrelu_tf.training.spec import METRICS, RunResult, RunSpec
from nlrelu_tf.training.step import Progress
from nlrelu_tf.training.trainer import Trainer

CHECKPOINT_SECONDS = 60.0
_CALL_SECONDS = 1.0
_FEWEST_CURVE_POINTS, _MOST_CURVE_POINTS = 10, 50
# A curve validates on one example for every five trained on, which adds under a tenth to a run.
_TRAINED_PER_VALIDATED = 5
_FEWEST_VALIDATED = 200


class Batches:
    """A run's batches. Their order depends on the seed and the epoch alone."""

    def __init__(self, indices: np.ndarray, batch_size: int, seed: int):
        self._indices, self._seed = indices, seed
        self.size = min(batch_size, len(indices))
        self.per_epoch = math.ceil(len(indices) / self.size)
        self._epoch, self._order = -1, indices

    def at(self, step: int) -> tuple[np.ndarray, int]:
        """The epoch's batches that have the size of this step's, as rows, and this step's row."""
        epoch, row = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            self._epoch, self._order = epoch, np.random.default_rng([self._seed, epoch]).permutation(self._indices)
        full = len(self._order) // self.size
        if row < full:
            return self._order[: full * self.size].reshape(full, self.size), row
        return self._order[None, full * self.size :], 0


@dataclass
class _Position:
    """The part of a run's state that lives in Python."""

    progress: Progress
    step: int = 0
    examples_since_point: int = 0
    seconds: float = 0.0
    curve: list[list[float]] = field(default_factory=list)


def train_run(
    trainer: Trainer,
    spec: RunSpec,
    checkpoint: Path | None = None,
    on_step: Callable[[int], object] = lambda step: None,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
) -> RunResult:
    """Trains one run, from `checkpoint` if it holds one. An interruption doesn't change the result."""
    began = time.perf_counter()
    dataset = trainer.dataset
    training, validation = dataset.partition(spec.folds, spec.fold)
    batches = Batches(training, spec.batch_size, spec.seed)
    trainer.start(spec, batches.at(0)[0])
    position = _resume(trainer, checkpoint) or _Position(Progress(seed=spec.seed))
    began -= position.seconds
    count = min(max(spec.steps // batches.per_epoch, _FEWEST_CURVE_POINTS), _MOST_CURVE_POINTS, spec.steps)
    points = [spec.steps * number // count for number in range(1, count + 1)]
    sample_size = max(_FEWEST_VALIDATED, points[0] * batches.size // _TRAINED_PER_VALIDATED)
    sample = np.sort(np.random.default_rng(0).permutation(validation)[:sample_size])

    steps_per_call, saved_at, paces = 1, time.perf_counter(), []
    while position.step < spec.steps and math.isfinite(position.progress.loss_sum):
        rows, row = batches.at(position.step)
        point = points[len(position.curve)]
        called_at = time.perf_counter()
        stop = min(len(rows), row + steps_per_call, row + point - position.step)
        reached, position.progress = trainer.train(rows, row, stop, position.progress)
        paces.append(((time.perf_counter() - called_at) / (reached - row), reached - row))
        steps_per_call = max(1, int(_CALL_SECONDS / paces[-1][0]))
        position.step += reached - row
        position.examples_since_point += (reached - row) * rows.shape[1]
        if position.step == point:
            running = np.array(position.progress[:2]) / position.examples_since_point
            validated = trainer.evaluate(dataset.x, dataset.y, sample)
            position.curve.append([point, point / batches.per_epoch, *running.tolist(), *validated])
            if math.isfinite(position.progress.loss_sum):
                position.progress, position.examples_since_point = (
                    position.progress._replace(loss_sum=0.0, correct=0),
                    0,
                )
        on_step(position.step)
        position.seconds = time.perf_counter() - began
        if checkpoint and time.perf_counter() - saved_at >= checkpoint_seconds:
            # A run that can't be checkpointed is still worth finishing.
            with contextlib.suppress(OSError):
                save_arrays(checkpoint, [variable.numpy() for variable in trainer.variables], asdict(position))
            saved_at = time.perf_counter()

    status, metrics = _judge(trainer, training, validation, math.isfinite(position.progress.loss_sum))
    facts = {"steps_trained": position.step, "seconds": time.perf_counter() - began}
    if paces:
        seconds, steps = zip(*paces, strict=True)
        facts["step_seconds"] = float(np.quantile(seconds, 0.5, weights=steps, method="inverted_cdf"))
    # float32 has no more digits than these, and curves are most of a record.
    curve = [[step, *(float(f"{value:.6g}") for value in values)] for step, *values in position.curve]
    return RunResult(status, {**metrics, **facts}, curve)


def _resume(trainer: Trainer, checkpoint: Path | None) -> _Position | None:
    saved = load_arrays(checkpoint) if checkpoint else None
    # Another kind of device lays out the optimiser's state differently.
    if saved is None or [array.shape for array in saved[0]] != [tuple(v.shape) for v in trainer.variables]:
        return None
    for variable, array in zip(trainer.variables, saved[0], strict=True):
        variable.assign(array)
    return _Position(**{**saved[1], "progress": Progress(*saved[1]["progress"])})


def _judge(
    trainer: Trainer, training: np.ndarray, validation: np.ndarray, finite: bool
) -> tuple[str, dict[str, float]]:
    """The status, and the metrics of the final weights."""
    data = trainer.dataset
    # Fused kernels can turn NaN into 0, so a finite loss doesn't prove finite weights.
    if finite and all(np.isfinite(weight.numpy()).all() for weight in trainer.model.trainable_weights):
        splits = (
            (data.x, data.y, training),
            (data.x, data.y, validation),
            (data.x_test, data.y_test, np.arange(len(data.y_test))),
        )
        metrics = dict(zip(METRICS, (value for split in splits for value in trainer.evaluate(*split)), strict=True))
        if math.isfinite(metrics["train_loss"]):
            majority = np.bincount(data.y[training]).max() / len(training)
            margin = min(0.02, 0.2 * majority, 0.2 * (1 - majority))
            return "ok" if metrics["train_accuracy"] > majority + margin else "not_converged", metrics
    chance = 1 / data.num_classes
    metrics = {name: chance if name.endswith("accuracy") else math.nan for name in METRICS}
    return "diverged", metrics if len(validation) else {**metrics, "val_accuracy": math.nan}
