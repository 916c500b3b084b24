"""A model with its compiled loop, which serves every run of one program."""

import platform
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.data.read_ahead import ReadAhead
from nlrelu_tf.models.inspection import all_layers, overriding
from nlrelu_tf.models.size import Size
from nlrelu_tf.tasks.metrics import METRICS
from nlrelu_tf.training.batches import Split, splits_of
from nlrelu_tf.training.constant import sample_size, stand_in
from nlrelu_tf.training.cpu.shortcuts import Shortcuts
from nlrelu_tf.training.cpu.updates import fused_updates
from nlrelu_tf.training.evaluation import Evaluator
from nlrelu_tf.training.replicas import run_on_replicas, synchronize_batch_norm
from nlrelu_tf.training.spec import RunSpec
from nlrelu_tf.training.state import State
from nlrelu_tf.training.step import Learner

# On a CPU, XLA's versions of these are many times slower than TensorFlow's, or missing.
_SLOW_UNDER_XLA = ("Conv", "Depthwise", "MaxPool", "While", "StatelessWhile", "Resize", "ImageProjective", "LRN")
# A damaged or full cache of programs, or a GPU without a deterministic kernel. The worker deals with these.
_ABOUT_THE_MACHINE = re.compile("xla_compile_cache|[Ss]erialized|No binary found|Read (less|fewer) bytes|determinis")
_CHUNK_BYTES = 1 << 22
_EVALUATION_FLOATS = 1 << 22
_LARGEST_EVALUATION_BATCH = 1000
# An evaluation with fewer multiply-adds ends sooner than XLA would have compiled it.
_COMPILE_EVALUATION_FROM = 2e11


class Trainer:
    """Takes many of Keras's steps in each call into TensorFlow, on batches that the host gathers.

    Args:
        strategy: Spreads each batch over its replicas. By default there is one device.

    Attributes:
        xla: Whether XLA compiles the loop.
    """

    def __init__(self, spec: RunSpec, dataset: Dataset, strategy: Any = None):
        self.spec, self.strategy = spec, strategy or tf.distribute.get_strategy()
        self._constants: dict[tuple[int, int], Evaluator | None] = {}
        self.use(dataset)
        training = self.splits["train"]
        with self.strategy.scope():
            self.learner = Learner(spec, training.signature(None))
        model = self.learner.model
        if self.strategy.num_replicas_in_sync > 1:
            synchronize_batch_norm(model)
        self.size = Size.of(model, spec.recipe.feed.inputs(dataset))
        self._on_one_cpu = strategy is None and not tf.config.list_logical_devices("GPU")
        self.xla = strategy is None and (_is_float32(model) if self._on_one_cpu else _keras_would_use_xla(model))
        self._loops: dict[int, tuple[Any, Any]] = {}
        batch_size = min(spec.recipe.batch_size, len(training))
        step = self._trace_step(batch_size)
        if self.xla and not self._suits_xla(step, batch_size):
            self.xla = False
            step = self._trace_step(batch_size)
        if not self.xla:
            self._loops[batch_size] = self._make_loop(step, batch_size)
        roomy = max(batch_size, _EVALUATION_FLOATS // max(self.size.largest_activation, 1))
        repays = self.xla and self.size.multiply_adds * (dataset.size + dataset.test_size) >= _COMPILE_EVALUATION_FROM
        self.evaluator = Evaluator(
            self.learner,
            training.signature(None),
            min(roomy, _LARGEST_EVALUATION_BATCH),
            self._compile_evaluation if repays else None,
        )
        self.state = State(model, [step, self.evaluator.step], self.strategy)
        self._is_fresh = True

    def use(self, dataset: Any) -> None:
        """Takes another copy of the same data. With None it lets go of files that may be deleted between studies."""
        self.dataset = dataset
        self.splits = {} if dataset is None else splits_of(dataset, self.spec.folds, self.spec.fold)
        self._read_ahead = ReadAhead(None if dataset is None else self.splits["train"].arrays)
        self._samples: dict[tuple[str, int], Split] = {}

    def start(self, spec: RunSpec) -> None:
        """Begins a run of this program afresh."""
        if not self._is_fresh or spec.seed != self.spec.seed:
            self.learner.seeded.reseed(spec.seed)
        self.spec, self._is_fresh = spec, False
        self.use(self.dataset)
        self.state.restart(spec.seed)
        self.learner.start(spec)

    def train(self, rows: np.ndarray) -> tuple[int, float]:
        """Trains on the first rows of example indices, while the loss is finite. Returns how many, and the loss."""
        size = rows.shape[1]
        if size not in self._loops:
            self._loops[size] = self._make_loop(self._trace_step(size), size)
        loop, chunk = self._loops[size]
        at_once = len(tf.nest.flatten(chunk)[0])
        self._read_ahead(rows[: 2 * at_once])  # The disk fetches the next batches while these train.
        rows = rows[:at_once]
        for source, target in zip(tf.nest.flatten(self.splits["train"].arrays), tf.nest.flatten(chunk), strict=True):
            target[: len(rows)] = source[rows]
        taken, loss = loop(tf.nest.map_structure(tf.constant, chunk), tf.constant(len(rows)))
        return int(taken), float(loss)

    def sample(self, split: str, size: int) -> Split:
        if (split, size) not in self._samples:
            self._samples[split, size] = self.splits[split].sample(size)
        return self._samples[split, size]

    @property
    def constant(self) -> Evaluator | None:
        """Scores a constant prediction, where one can be set."""
        partition = self.spec.folds, self.spec.fold
        if partition not in self._constants:
            self._constants[partition] = stand_in(self.learner, self.evaluator, self._sample_for_a_constant)
        return self._constants[partition]

    def has_learned(self, values: Mapping[str, float]) -> bool:
        """Whether a run does clearly better on its training data than a constant would."""
        if self.constant is None:
            return True
        task, judged = self.spec.recipe.task, self.spec.recipe.judged.scale
        constant = self.constant.score(self._sample_for_a_constant)
        directions = {task.metric: task.metric in METRICS and METRICS[task.metric].higher_is_better}
        if task.metric == "loss":
            directions[judged.name] = judged.higher_is_better
        return any(task.clearly_beats(values[f"train_{name}"], constant[name], up) for name, up in directions.items())

    @property
    def _sample_for_a_constant(self) -> Split:
        return self.sample("train", sample_size(self.splits["train"]))

    def _with_shortcuts(self, step: Callable[[Any], Any], batch: Any) -> Any:
        model = self.learner.model
        with (
            self.learner.sharing_beta(),
            overriding("call", Shortcuts(model, self.xla).calls if self._on_one_cpu else {}),
            overriding("update_step", fused_updates(model.optimizer) if self._on_one_cpu and not self.xla else {}),
        ):
            return step(batch)

    def _trace_step(self, batch_size: int) -> Any:
        step: Callable[[Any], Any] = self.learner.train
        if tf.distribute.get_strategy() is not self.strategy:
            step = partial(run_on_replicas, self.strategy, self.learner.model, step)
        function = tf.function(lambda batch: self._with_shortcuts(step, batch), autograph=False)
        return function.get_concrete_function(self.splits["train"].signature(batch_size))

    def _compile_evaluation(self, step: Callable[[Any], Any]) -> Any:
        return tf.function(lambda batch: self._with_shortcuts(step, batch), jit_compile=True, autograph=False)

    def _make_loop(self, step: Any, batch_size: int) -> tuple[Any, Any]:
        """The loop for batches of one size, and the arrays that carry a call's batches to it."""
        training = self.splits["train"]
        in_an_epoch = len(training) // batch_size if batch_size == self.spec.recipe.batch_size else 1
        rows = max(1, min(in_an_epoch, _CHUNK_BYTES // (batch_size * training.example_bytes)))

        def loop(chunk: Any, count: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return tf.while_loop(
                lambda row, loss: (row < count) & tf.math.is_finite(loss),
                lambda row, loss: (row + 1, step(tf.nest.map_structure(lambda x: tf.gather(x, row), chunk))),
                (0, 0.0),
                parallel_iterations=1,
            )

        signature = training.signature(rows, batch_size)
        function = tf.function(loop, jit_compile=self.xla, autograph=False)
        chunk = tf.nest.map_structure(lambda spec: np.zeros(spec.shape, spec.dtype.as_numpy_dtype), signature)
        return function.get_concrete_function(signature, tf.TensorSpec([], tf.int32)), chunk

    def _suits_xla(self, step: Any, batch_size: int) -> bool:
        if self._on_one_cpu:
            graph = step.graph.as_graph_def()
            nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
            if any(node.op.startswith(_SLOW_UNDER_XLA) for node in nodes):
                return False
        loop, chunk = self._loops[batch_size] = self._make_loop(step, batch_size)
        try:
            loop(tf.nest.map_structure(tf.constant, chunk), tf.constant(0))
        except tf.errors.OpError as error:
            if isinstance(error, tf.errors.ResourceExhaustedError) or _ABOUT_THE_MACHINE.search(error.message):
                raise
            # XLA lacks an op, or needs a shape that depends on the data.
            return False
        return True


def _is_float32(model: keras.Model) -> bool:
    """On a CPU, XLA is slow with narrower floats."""
    return not any(layer.compute_dtype in ("float16", "bfloat16") for layer in all_layers(model))


def _keras_would_use_xla(model: keras.Model) -> bool:
    # Apple's GPUs have no XLA.
    return platform.system() != "Darwin" and all(layer.supports_jit for layer in all_layers(model))
