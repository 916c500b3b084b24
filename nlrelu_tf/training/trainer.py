"""A model with its compiled loop, which serves every run of one program."""

from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.models.inspection import all_layers
from nlrelu_tf.models.seeding import SeededModel
from nlrelu_tf.models.size import Size
from nlrelu_tf.training.feed import Feed
from nlrelu_tf.training.spec import RunSpec
from nlrelu_tf.training.step import Progress, Step

# On a CPU, XLA's versions of these are many times slower than TensorFlow's, or missing.
_SLOW_UNDER_XLA = ("Conv", "Depthwise", "MaxPool", "While", "StatelessWhile", "Resize", "ImageProjective", "LRN")
_EVALUATION_FLOATS = 1 << 22
_LARGEST_EVALUATION_BATCH = 1000


class Trainer:
    """Holds the data as tensors, and takes many steps in each call into TensorFlow.

    Args:
        strategy: Spreads each batch over its replicas. By default there is one device.
    """

    def __init__(self, spec: RunSpec, dataset: Dataset, strategy: Any = None):
        self.spec, self.dataset = spec, dataset
        self.strategy = strategy or tf.distribute.get_strategy()
        self.feed = Feed.of(spec.network, dataset)
        with self.strategy.scope():
            build = partial(spec.network.assemble, spec.activation, self.feed.input_shape, dataset.num_classes)
            self._seeded = SeededModel(build, spec.seed, spec.network.is_studied)
        self.model = self._seeded.model
        spec.network.restore_kept(self.model)
        for layer in all_layers(self.model):
            if keras.backend.is_float_dtype(layer.compute_dtype) and layer.dtype_policy.name != spec.precision:
                layer.dtype_policy = spec.precision
            if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable:
                layer.synchronized = self.strategy.num_replicas_in_sync > 1
        with tf.device("CPU:0"):
            self._x, self._y = tf.constant(dataset.x), tf.constant(dataset.y)
        largest = Size.of(self.model, self.feed.input_shape).largest_activation
        roomy = max(spec.batch_size, _EVALUATION_FLOATS // largest)
        self.evaluation_batch = min(roomy, _LARGEST_EVALUATION_BATCH, len(dataset.y))
        self._shortcuts = strategy is None and not tf.config.list_logical_devices("GPU")
        self._is_fresh = True
        self._compile(fused=self._shortcuts and spec.precision == "float32")

    def _compile(self, fused: bool) -> None:
        self.fused = fused
        with self.strategy.scope():
            self._step = Step(self.spec, self.model, self.feed, self._shortcuts, fused)
        self._train = tf.function(self._train_steps, jit_compile=fused, autograph=False)
        self._evaluate = tf.function(self._evaluate_batch, jit_compile=fused, autograph=False)

    @property
    def variables(self) -> list[Any]:
        """All the state of a run that lives in TensorFlow, dropout's seeds included."""
        return [*(variable.value for variable in self.model.variables), *self._step.slots]

    def start(self, spec: RunSpec, first_batches: np.ndarray) -> None:
        """Begins a run of this program afresh. `first_batches` is what `train` will get first."""
        if not self._is_fresh or spec.seed != self.spec.seed:
            self._seeded.reseed(spec.seed)
            spec.network.restore_kept(self.model)
            for slot in self._step.slots:
                slot.assign(tf.zeros_like(slot))
        self.spec = spec
        beta = spec.activation.beta or 1.0
        self._beta, self._rate = tf.constant(beta), tf.constant(spec.learning_rate, tf.float32)
        if self._is_fresh and self.fused and not self._suits_xla(first_batches):
            self._compile(fused=False)
        self._is_fresh = False
        for layer in self._step.fixed_beta_layers:
            layer.beta = beta

    def _suits_xla(self, batches: np.ndarray) -> bool:
        graph = self._train.get_concrete_function(*self._arguments(batches, 0, 0, Progress())).graph
        (loop,) = (operation for operation in graph.get_operations() if operation.type.endswith("While"))
        body = graph._get_function(loop.get_attr("body").name).graph
        if any(operation.type.startswith(_SLOW_UNDER_XLA) for operation in body.get_operations()):
            return False
        try:
            self.train(batches, 0, 0, Progress())
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
            return False
        return True

    def train(self, batches: np.ndarray, start: int, stop: int, progress: Progress) -> tuple[int, Progress]:
        """Trains on rows `start:stop` of example indices, while the loss is finite. Returns the row reached."""
        reached, progress = self._train(*self._arguments(batches, start, stop, progress))
        return int(reached), Progress(*(value.numpy().item() for value in progress))

    def _arguments(self, batches: np.ndarray, start: int, stop: int, progress: Progress) -> tuple[Any, ...]:
        scalars = tf.nest.map_structure(tf.constant, (start, stop, progress))
        return self._x, self._y, tf.constant(batches, tf.int32), self._beta, self._rate, *scalars

    def _train_steps(
        self, x: Any, y: Any, batches: Any, beta: Any, rate: Any, start: Any, stop: Any, progress: Progress
    ) -> tuple[tf.Tensor, Progress]:
        replicas, size = self.strategy.num_replicas_in_sync, batches.shape[1]
        # oneDNN convolves an empty share to the wrong shape, so each replica gets all of a batch too small to share.
        copies = replicas if size < replicas else 1
        shares = [len(share) for share in np.array_split(np.arange(size * copies), replicas)]

        def take_step(row: tf.Tensor, progress: Progress) -> tuple[tf.Tensor, Progress]:
            # Gathering on the host sends a GPU one batch, and not the whole data set.
            with tf.device("CPU:0"):
                batch = tf.concat([batches[row]] * copies, 0)
                parts = [(tf.gather(x, indices), tf.gather(y, indices)) for indices in tf.split(batch, shares)]
            share = self.strategy.experimental_distribute_values_from_function(
                lambda context: parts[context.replica_id_in_sync_group]
            )
            results = self.strategy.run(self._step.train, (*share, size, copies, rate, progress))
            return row + 1, self.strategy.experimental_local_results(results)[0]

        def unfinished(row: tf.Tensor, progress: Progress) -> tf.Tensor:
            return (row < stop) & tf.math.is_finite(progress.loss_sum)

        with self._step.with_beta(beta), self._step.working_copies():
            return tf.while_loop(unfinished, take_step, (start, progress), parallel_iterations=1)

    def evaluate(self, x: np.ndarray, y: np.ndarray, indices: np.ndarray) -> tuple[float, int]:
        """The summed loss of some examples, and how many are classified right, in inference mode."""
        if not len(indices):
            return 0.0, 0
        size = self.evaluation_batch
        # Filling the last batch with repeats keeps one shape, and so one compilation.
        batches = np.resize(indices, (-(-len(indices) // size), size))
        results = [self._evaluate(tf.constant(x[batch]), tf.constant(y[batch]), self._beta) for batch in batches]
        losses, hits = (np.concatenate(part)[: len(indices)] for part in zip(*results, strict=True))
        return float(losses.sum(dtype=np.float64)), int(hits.sum())

    def _evaluate_batch(self, x: tf.Tensor, y: tf.Tensor, beta: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        with self._step.with_beta(beta):
            return self._step.evaluate(x, y)
