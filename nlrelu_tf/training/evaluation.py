"""Scores a split with the model's own `test_step`, and says what each example adds to the judged metric."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nlrelu_tf.tasks.metrics import METRICS, pooled
from nlrelu_tf.training.batches import Split
from nlrelu_tf.training.compiling import metric_variables
from nlrelu_tf.training.step import Learner, scalars

# Keras's metrics give no value for one example, so they are followed through this many groups of examples.
_GROUPS = 128
# What each batch has given so far, by name. It is all that an unfinished evaluation needs, with the metrics' state.
Tally = dict[str, list[np.ndarray]]


@dataclass(frozen=True)
class Scores:
    values: dict[str, float]
    examples: np.ndarray | None = None


class Evaluator:
    """One plain graph serves batches of any size, so that a small study compiles nothing for it.

    Args:
        compile_for: Makes a faster function for full batches, where the work repays that.
        step: In place of the learner's `test`.
    """

    def __init__(
        self,
        learner: Learner,
        signature: Mapping[str, Any],
        batch_size: int,
        compile_for: Callable[[Callable[..., Any]], Any] | None = None,
        step: Callable[..., Any] | None = None,
    ):
        self._learner, self.batch_size = learner, batch_size
        self._task, self._judged = learner.recipe.task, learner.recipe.judged
        run = partial(self._run, step or learner.test)
        self.step = tf.function(run, autograph=False).get_concrete_function(signature)
        self._full_step = compile_for(run) if compile_for else self.step

    def _run(self, step: Callable[..., Any], batch: Mapping[str, Any]) -> dict[str, Any]:
        logs, y, outputs = step(batch)
        self.names = list(logs)
        self.output_specs = keras.tree.map_structure(_example_spec, outputs)
        # A step of the user's own may build metrics as it is traced.
        self._variables = metric_variables(self._learner.model)
        found = {"logs": tf.stack(list(logs.values())), "results": self._results()}
        if self._judged.formula is None:
            found["state"] = tf.concat([tf.reshape(tf.cast(v, tf.float32), [-1]) for v in self._variables], 0)
        if self._learner.recipe.formulas:
            found |= {"y": y, "outputs": tf.cast(keras.tree.flatten(outputs)[0], tf.float32)}
        return found

    def _results(self) -> tf.Tensor:
        return tf.stack(list(scalars(self._learner.model.get_metrics_result()).values()))

    def score(self, split: Split) -> dict[str, float]:
        tally: Tally = defaultdict(list)
        for _ in self.advance(split, tally, by_example=False):
            pass
        return self.scores(split, tally, by_example=False).values

    def advance(self, split: Split, tally: Tally, by_example: bool) -> Iterator[int]:
        """Adds the batches that `tally` lacks, and yields the size of each."""
        batches = [batch for group in self._groups(split, by_example) for batch in group]
        if not tally["logs"]:
            self._learner.reset_metrics()
        for indices in batches[len(tally["logs"]) :]:
            step = self._full_step if len(indices) == self.batch_size else self.step
            found = step(tf.nest.map_structure(tf.constant, split.gather(indices)))
            if "outputs" in found:
                y, predictions = found.pop("y").numpy(), self._task.predictions(found.pop("outputs"))
                for name in self._learner.recipe.formulas:
                    tally[f"observed {name}"].append(METRICS[name].observe(y, predictions))
            for name, tensor in found.items():
                tally[name].append(tensor.numpy())
            yield len(indices)

    def scores(self, split: Split, tally: Tally, by_example: bool) -> Scores:
        groups = self._groups(split, by_example)
        sizes = np.array([len(batch) for group in groups for batch in group])
        logs, results = np.array(tally["logs"], float), np.array(tally["results"], float)
        # A log is one of the metrics, which sum up the batches so far, or else a figure for its batch alone.
        sources = [_matching_column(column, results) for column in logs.T]
        totals = np.where([source is None for source in sources], sizes @ logs / sizes.sum(), logs[-1])
        contributions = {
            name: METRICS[name].score(np.concatenate(tally[f"observed {name}"]))
            for name in self._learner.recipe.formulas
        }
        values = dict(zip(self.names, totals.tolist(), strict=True))
        values |= {name: float(each.mean()) for name, each in contributions.items() if name not in values}
        name, formula = self._judged.scale.name, self._judged.formula
        if formula:
            values[name] = float(contributions[formula].mean())
            return Scores(values, pooled(contributions[formula]) if by_example else None)
        if not by_example:
            return Scores(values)
        column, ends = self.names.index(name), np.cumsum([len(group) for group in groups]) - 1
        if (source := sources[column]) is None:
            by_group = np.diff(np.cumsum(sizes * logs[:, column])[ends], prepend=0) / np.diff(
                sizes.cumsum()[ends], prepend=0
            )
        else:
            states = np.array(tally["state"])[ends]
            added = np.diff(states, axis=0, prepend=0 * states[:1])
            without_each = self._results_at(tf.constant(states[-1] - added)).numpy()
            by_group = -(len(groups) - 1) * without_each[:, source].astype(float)
        return Scores(values, pooled(np.nan_to_num(by_group - by_group.mean()) + values[name]))

    def _groups(self, split: Split, by_example: bool) -> list[list[np.ndarray]]:
        """Each group's batches. Groups are strided, since data is often sorted by class."""
        count = min(_GROUPS, len(split)) if by_example and self._judged.formula is None else 1
        groups = (split.indices[first::count] for first in range(count))
        return [np.split(group, range(self.batch_size, len(group), self.batch_size)) for group in groups]

    @cached_property
    def _results_at(self) -> Any:
        """The metrics' results for each row of states. A state is sums, so a group can be taken out of it again."""

        def results(state: tf.Tensor) -> tf.Tensor:
            parts = tf.split(state, [int(np.prod(variable.shape)) for variable in self._variables])
            pairs = zip(self._variables, parts, strict=True)
            with keras.StatelessScope([(v, tf.cast(tf.reshape(part, v.shape), v.dtype)) for v, part in pairs]):
                return self._results()

        function = tf.function(lambda states: tf.map_fn(results, states), autograph=False)
        return function.get_concrete_function(tf.TensorSpec([None, None]))


def _example_spec(output: Any) -> tf.TensorSpec | None:
    return None if output is None else tf.TensorSpec(output.shape[1:], output.dtype)


def _matching_column(column: np.ndarray, table: np.ndarray) -> int | None:
    matches = np.flatnonzero(np.isclose(table, column[:, None], rtol=1e-6, atol=0, equal_nan=True).all(0))
    return int(matches[0]) if len(matches) else None
