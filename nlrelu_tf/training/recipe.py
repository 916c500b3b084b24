"""How a network is trained and judged."""

from dataclasses import dataclass, field
from typing import Any

from nlrelu_tf.tasks.metrics import METRICS
from nlrelu_tf.tasks.scale import Scale
from nlrelu_tf.tasks.task import Task
from nlrelu_tf.training.feed import Feed

PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16")


@dataclass(frozen=True)
class Judged:
    """The metric of the verdict. `formula` names its entry in METRICS; without one, the model's test step gives it."""

    scale: Scale
    formula: str | None = None


@dataclass(frozen=True)
class Recipe:
    """A setting that is None leaves the model as its owner compiled it, or else to the task's default.

    Attributes:
        steps: The length, or with `until_flat` its cap.
        learning_rate: The rate, or the peak to which a schedule is scaled.
        schedule_peak: The highest rate of the schedule as it was written. Without it the rate is constant.
        optimizer, loss: Names. An object is in `objects` instead.
        class_weight: A weight for each class.
        output_scale: The deviations and means that turn a catalogue network's outputs into the targets' units.
        graph: A hash of the traced steps, wherever they hold anything of the user's.
        objects: A snapshot of the user's `loss`, `optimizer`, `schedule`, `metric` and `augment`, by those names.
        labels: What the settings came to, for the table of runs.
    """

    task: Task
    judged: Judged
    feed: Feed
    steps: int
    batch_size: int
    learning_rate: float
    until_flat: bool = False
    schedule_peak: float | None = None
    optimizer: str | None = None
    adam_epsilon: float | None = None
    loss: str | None = None
    precision: str | None = None
    class_weight: tuple[float, ...] | None = None
    output_scale: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    graph: str = ""
    objects: Any = field(default=None, compare=False, repr=False)
    labels: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def formulas(self) -> tuple[str, ...]:
        """The metrics that are computed from predictions."""
        names = (self.judged.formula, self.task.metric, "accuracy" if self.task.name == "classification" else None)
        return tuple(name for name in dict.fromkeys(names) if name in METRICS)
