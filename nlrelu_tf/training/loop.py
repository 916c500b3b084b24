"""The training loop: one RunSpec in, one RunResult out."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from nlrelu_tf.training.checkpoints import load_arrays, load_facts, save_arrays
from nlrelu_tf.training.result import RunResult
from nlrelu_tf.training.spec import CURVE_COLUMNS, METRICS, RunSpec
from nlrelu_tf.training.step import Progress
from nlrelu_tf.training.trainer import Trainer

CHECKPOINT_SECONDS = 60.0
_CALL_SECONDS = 1.0
_FEWEST_CURVE_POINTS, _MOST_CURVE_POINTS = 10, 50
# A curve validates on one example for every five trained on, which adds under a tenth to a run.
_TRAINED_PER_VALIDATED = 5
_FEWEST_VALIDATED = 200

# By name: inputs, labels, and the indices of the split's examples in them.
_Splits = dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]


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
    """The part of a run's state that lives in Python. `totals` sums each metric over the examples `evaluated`."""

    progress: Progress
    step: int = 0
    examples_since_point: int = 0
    seconds: float = 0.0
    curve: list[list[float]] = field(default_factory=list)
    evaluated: int = 0
    totals: dict[str, float] = field(default_factory=lambda: dict.fromkeys(METRICS, 0.0))

    def steps_done(self, batch_size: int) -> float:
        return self.step + steps_worth(self.evaluated, batch_size)


def steps_worth(evaluated: int, batch_size: int) -> float:
    """What evaluating some examples costs, in training steps. A step is about three forward passes."""
    return evaluated / (3 * batch_size)


def steps_saved(checkpoint: Path, batch_size: int) -> float:
    """How far a checkpoint has come, as `train_run` counts progress."""
    facts = load_facts(checkpoint)
    return 0.0 if facts is None else _Position(**facts).steps_done(batch_size)


def train_run(
    trainer: Trainer,
    spec: RunSpec,
    checkpoint: Path | None = None,
    on_progress: Callable[[float], object] = lambda steps: None,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
) -> RunResult:
    """Trains and evaluates one run, from `checkpoint` if it holds one. An interruption doesn't change the result.

    `on_progress` gets the steps trained, plus the `steps_worth` of the final evaluation so far.
    """
    began = time.perf_counter()
    data = trainer.dataset
    training, validation = data.partition(spec.folds, spec.fold)
    splits = {
        "train": (data.x, data.y, training),
        "val": (data.x, data.y, validation),
        "test": (data.x_test, data.y_test, np.arange(len(data.y_test))),
    }
    batches = Batches(training, spec.batch_size, spec.seed)
    trainer.start(spec, batches.at(0)[0])
    position = _resume(trainer, checkpoint) or _Position(Progress(seed=spec.seed))
    began -= position.seconds

    paces: list[tuple[float, int]] = []
    saved_at = time.perf_counter()
    for _ in itertools.chain(
        _train(trainer, batches, validation, position, paces), _evaluate(trainer, splits, position)
    ):
        on_progress(position.steps_done(batches.size))
        position.seconds = time.perf_counter() - began
        if checkpoint and time.perf_counter() - saved_at >= checkpoint_seconds:
            # A run that can't be checkpointed is still worth finishing.
            with contextlib.suppress(OSError):
                save_arrays(checkpoint, [variable.numpy() for variable in trainer.variables], asdict(position))
            saved_at = time.perf_counter()

    status, metrics = _judge(position, splits, data.num_classes)
    facts = {"steps_trained": position.step, "seconds": time.perf_counter() - began}
    if paces:
        seconds, steps = zip(*paces, strict=True)
        facts["step_seconds"] = float(np.quantile(seconds, 0.5, weights=steps, method="inverted_cdf"))
    curve = {name: [point[index] for point in position.curve] for index, name in enumerate(CURVE_COLUMNS)}
    return RunResult(status, {**metrics, **facts}, curve)


def _resume(trainer: Trainer, checkpoint: Path | None) -> _Position | None:
    saved = load_arrays(checkpoint) if checkpoint else None
    # Another kind of device lays out the optimiser's state differently.
    if saved is None or [array.shape for array in saved[0]] != [tuple(v.shape) for v in trainer.variables]:
        return None
    for variable, array in zip(trainer.variables, saved[0], strict=True):
        variable.assign(array)
    return _Position(**{**saved[1], "progress": Progress(*saved[1]["progress"])})


def _train(
    trainer: Trainer, batches: Batches, validation: np.ndarray, position: _Position, paces: list[tuple[float, int]]
) -> Iterator[None]:
    """Advances `position` by about a second at a time, and notes each call's seconds a step and steps in `paces`."""
    steps, data = trainer.spec.steps, trainer.dataset
    count = min(max(steps // batches.per_epoch, _FEWEST_CURVE_POINTS), _MOST_CURVE_POINTS, steps)
    points = [steps * number // count for number in range(1, count + 1)]
    sample_size = max(_FEWEST_VALIDATED, points[0] * batches.size // _TRAINED_PER_VALIDATED)
    sample = np.sort(np.random.default_rng(0).permutation(validation)[:sample_size])

    steps_per_call = 1
    while position.step < steps and math.isfinite(position.progress.loss_sum):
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
            running = [total / position.examples_since_point for total in position.progress[:2]]
            validated = [_mean(total, sample) for total in trainer.evaluate(data.x, data.y, sample)]
            position.curve.append([point, point / batches.per_epoch, *running, *validated])
            if math.isfinite(position.progress.loss_sum):
                position.progress = position.progress._replace(loss_sum=0.0, correct=0)
                position.examples_since_point = 0
        yield


def _evaluate(trainer: Trainer, splits: _Splits, position: _Position) -> Iterator[None]:
    """Advances `position` a batch at a time, since a large network takes minutes over all the data."""
    # Fused kernels can turn NaN into 0, so a finite loss doesn't prove finite weights.
    weights = (weight.numpy() for weight in trainer.model.trainable_weights)
    if not math.isfinite(position.progress.loss_sum) or not all(np.isfinite(weight).all() for weight in weights):
        return
    passed = 0
    for split, (x, y, indices) in splits.items():
        for start in range(0, len(indices), trainer.evaluation_batch):
            batch = indices[start : start + trainer.evaluation_batch]
            passed += len(batch)
            if passed > position.evaluated:
                loss, hits = trainer.evaluate(x, y, batch)
                position.totals[f"{split}_loss"] += loss
                position.totals[f"{split}_accuracy"] += hits
                position.evaluated = passed
                yield


def _judge(position: _Position, splits: _Splits, num_classes: int) -> tuple[str, dict[str, float]]:
    """The status, and the metrics of the final weights."""
    examples = {name: splits[name.partition("_")[0]][2] for name in METRICS}
    if not position.evaluated or not math.isfinite(position.totals["train_loss"]):
        scored = [name for name in METRICS if name.endswith("accuracy") and len(examples[name])]
        return "diverged", dict.fromkeys(METRICS, math.nan) | dict.fromkeys(scored, 1 / num_classes)
    metrics = {name: _mean(position.totals[name], examples[name]) for name in METRICS}
    _, y, training = splits["train"]
    majority = np.bincount(y[training]).max() / len(training)
    margin = min(0.02, 0.2 * majority, 0.2 * (1 - majority))
    return "ok" if metrics["train_accuracy"] > majority + margin else "not_converged", metrics


def _mean(total: float, examples: np.ndarray) -> float:
    return total / len(examples) if len(examples) else math.nan
