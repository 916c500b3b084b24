"""The training loop: one RunSpec in, one RunResult out."""

import contextlib
import itertools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nlrelu_tf.training.batches import Batches
from nlrelu_tf.training.checkpoints import Lists, load_arrays, load_facts, save_arrays
from nlrelu_tf.training.evaluation import Evaluator, Tally
from nlrelu_tf.training.result import RunResult
from nlrelu_tf.training.spec import RunSpec
from nlrelu_tf.training.stopping import Checks, Watch
from nlrelu_tf.training.trainer import Trainer

CHECKPOINT_SECONDS = 60.0
_CALL_SECONDS = 1.0


@dataclass
class _Position:
    """The part of a run's state that JSON can hold. `stage` is `training`, `scoring` or `diverged`."""

    stage: str = "training"
    step: int = 0
    evaluated: int = 0
    seconds: float = 0.0
    curve: list[dict[str, float]] = field(default_factory=list)
    watch: Watch = field(default_factory=Watch)

    @classmethod
    def of(cls, facts: dict[str, Any]) -> "_Position":
        return cls(**{**facts, "watch": Watch(**facts["watch"])})

    def steps_done(self, batch_size: int) -> float:
        return self.step + steps_worth(self.evaluated, batch_size)


def steps_worth(evaluated: int, batch_size: int) -> float:
    """What evaluating some examples costs, in training steps. A step is about three forward passes."""
    return evaluated / (3 * batch_size)


def steps_saved(checkpoint: Path, batch_size: int) -> float:
    """How far a checkpoint has come, as `train_run` counts progress."""
    facts = load_facts(checkpoint)
    return 0.0 if facts is None else _Position.of(facts).steps_done(batch_size)


def train_run(
    trainer: Trainer,
    spec: RunSpec,
    checkpoint: Path | None = None,
    on_progress: Callable[[float], object] = lambda steps: None,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
) -> RunResult:
    """Trains and scores one run, from `checkpoint` if it holds one. An interruption doesn't change the result.

    `on_progress` gets the steps trained, plus the `steps_worth` of the final evaluation so far. The trainer is left
    with the weights that were scored.
    """
    began = time.perf_counter()
    run = _Run(trainer, spec)
    if checkpoint and (saved := load_arrays(checkpoint)):
        run.resume(*saved)
    began -= run.position.seconds
    saved_at = time.perf_counter()
    for _ in itertools.chain(run.train(), run.evaluate()):
        on_progress(run.position.steps_done(run.batches.size))
        run.position.seconds = time.perf_counter() - began
        if checkpoint and time.perf_counter() - saved_at >= checkpoint_seconds:
            # A run that can't be checkpointed is still worth finishing.
            with contextlib.suppress(OSError):
                save_arrays(checkpoint, run.arrays(), asdict(run.position))
            saved_at = time.perf_counter()
    return run.result(began)


class _Run:
    def __init__(self, trainer: Trainer, spec: RunSpec):
        self._trainer, self._spec, self._recipe = trainer, spec, spec.recipe
        trainer.start(spec)
        self._splits = {name: split for name, split in trainer.splits.items() if len(split)}
        self.batches = Batches(self._splits["train"].indices, spec.recipe.batch_size, spec.seed)
        self._checks = Checks(spec.recipe.steps, self.batches.per_epoch, spec.recipe.until_flat)
        self.position = _Position()
        self._best_weights: list[np.ndarray] = []
        self._tallies: dict[str, Tally] = {name: defaultdict(list) for name in self._splits}
        # Each call's seconds a step, with its steps; and each evaluated batch's seconds an example.
        self._paces: list[tuple[float, int]] = []
        self._latencies: list[float] = []

    def arrays(self) -> Lists:
        tallies = {f"{split}:{name}": rows for split, tally in self._tallies.items() for name, rows in tally.items()}
        return {"state": self._trainer.state.read(), "best": self._best_weights, **tallies}

    def resume(self, arrays: Lists, facts: dict[str, Any]) -> None:
        if self._trainer.state.write(arrays.pop("state")):
            self.position, self._best_weights = _Position.of(facts), arrays.pop("best")
            for key, rows in arrays.items():
                split, _, name = key.partition(":")
                self._tallies[split][name] = rows

    def train(self) -> Iterator[None]:
        """Advances by about a second at a time."""
        position, steps_per_call = self.position, 1
        while position.stage == "training":
            check = self._checks.at(len(position.curve))
            rows = self.batches.starting_at(position.step)[: min(steps_per_call, check - position.step)]
            called_at = time.perf_counter()
            taken, loss = self._trainer.train(rows)
            self._paces.append(((time.perf_counter() - called_at) / taken, taken))
            steps_per_call = max(1, int(_CALL_SECONDS / self._paces[-1][0]))
            position.step += taken
            if not math.isfinite(loss):
                position.stage = "diverged"
            elif position.step == check:
                self._validate(loss)
                is_flat = self._recipe.until_flat and position.watch.is_flat(position.step, self._checks)
                if is_flat or position.step == self._recipe.steps:
                    self._take_weights_to_score()
            yield

    def _validate(self, training_loss: float) -> None:
        step, learner, scale = self.position.step, self._trainer.learner, self._recipe.judged.scale
        running = learner.running_metrics(training_loss)
        point = {"step": step, "epoch": step / self.batches.per_epoch, **_prefixed("train", running)}
        score, loss = -training_loss, training_loss
        if "val" in self._splits:
            scores = self._trainer.evaluator.score(self._validation_sample)
            point |= _prefixed("val", scores)
            score, loss = scores[scale.name] * (1 if scale.higher_is_better else -1), scores["loss"]
        learner.reset_metrics()
        self.position.curve.append(point)
        if self.position.watch.is_best(step, score, loss) and self._recipe.until_flat:
            self._best_weights = learner.final_weights()

    @property
    def _validation_sample(self) -> Any:
        return self._trainer.sample("val", self._checks.examples(self.batches.size))

    def _take_weights_to_score(self) -> None:
        learner = self._trainer.learner
        weights, self._best_weights = self._best_weights or learner.final_weights(), []
        learner.set_weights(weights)
        # Fused kernels can turn NaN into 0, so a finite loss doesn't prove finite weights.
        learned = (array for array, weight in zip(weights, learner.model.weights, strict=True) if weight.trainable)
        self.position.stage = "scoring" if all(np.isfinite(array).all() for array in learned) else "diverged"

    def evaluate(self) -> Iterator[None]:
        """Advances a batch at a time, since a large network takes minutes over all the data."""
        for name, split in self._splits.items() if self.position.stage == "scoring" else ():
            called_at = time.perf_counter()
            for size in self._trainer.evaluator.advance(split, self._tallies[name], by_example=name != "train"):
                self._latencies.append((time.perf_counter() - called_at) / size)
                self.position.evaluated += size
                yield
                called_at = time.perf_counter()

    def result(self, began: float) -> RunResult:
        position, trainer = self.position, self._trainer
        values, examples = self._scores(trainer.evaluator) if position.stage == "scoring" else ({}, {})
        judged = [value for name, value in values.items() if name.partition("_")[2] == self._recipe.judged.scale.name]
        if values and np.isfinite([values["train_loss"], *judged]).all():
            status = "ok" if trainer.has_learned(values) else "not_converged"
        else:
            status, (values, examples) = "diverged", self._scores_of_a_constant()
        stopped_early = self._recipe.until_flat and position.step < self._recipe.steps
        facts = {
            "steps_trained": position.step,
            "best_step": position.watch.best_step if self._recipe.until_flat else position.step,
            "still_learning": status == "ok" and not stopped_early and position.watch.is_still_learning(position.step),
            "seconds": time.perf_counter() - began,
        }
        if self._paces:
            seconds, steps = zip(*self._paces, strict=True)
            facts["step_seconds"] = float(np.quantile(seconds, 0.5, weights=steps, method="inverted_cdf"))
        if self._latencies:
            facts["latency_seconds"] = min(self._latencies)
        curve = {name: [point[name] for point in position.curve] for name in next(iter(position.curve), ())}
        return RunResult(status, {**values, **facts}, curve, examples)

    def _scores(self, evaluator: Evaluator) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        scores = {
            name: evaluator.scores(split, self._tallies[name], name != "train") for name, split in self._splits.items()
        }
        values = {key: value for name, each in scores.items() for key, value in _prefixed(name, each.values).items()}
        return values, {name: each.examples for name, each in scores.items() if each.examples is not None}

    def _scores_of_a_constant(self) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        self._trainer.start(self._spec)
        # Regularisers then add nothing, and a model whose output can't be set gives a constant too.
        for weight in self._trainer.learner.model.trainable_weights:
            weight.assign(np.zeros(weight.shape))
        evaluator = self._trainer.constant or self._trainer.evaluator
        for name, split in self._splits.items():
            self._tallies[name].clear()
            for _ in evaluator.advance(split, self._tallies[name], by_example=name != "train"):
                pass
        return self._scores(evaluator)


def _prefixed(split: str, values: dict[str, float]) -> dict[str, float]:
    return {f"{split}_{name}": value for name, value in values.items()}
