"""What comes out of a training run. Reading a study needs this, so it imports no TensorFlow."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class RunResult:
    """How a run ended.

    Attributes:
        status: `ok`, `not_converged`, `diverged` or `error`.
        values: Metrics, times and the device set-up. Each becomes a column of the runs table.
        curve: Equally long lists: `step`, `epoch`, and `train_<metric>` and `val_<metric>` at those steps.
        examples: For `val` and `test`, each example's contribution to the judged metric, which is their mean.
    """

    status: str
    values: dict[str, Any]
    curve: dict[str, list[float]] = field(default_factory=dict)
    examples: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def failure(cls, message: str) -> "RunResult":
        return cls("error", {"error": message})
