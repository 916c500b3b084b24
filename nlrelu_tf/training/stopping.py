"""When a run is validated, and when it has stopped improving."""

import math
from dataclasses import dataclass

_CAP_EPOCHS, _CAP_STEPS = 100, 10_000
_FEWEST_POINTS, _MOST_POINTS = 10, 50
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 10, 500
_PATIENCE_CHECKS, _PATIENCE_STEPS, _PATIENCE_SHARE = 5, 500, 0.5
_SMALLEST_GAIN = 1e-3
_LAST_STRETCH = 0.2
# A curve validates on one example for every five trained on, which adds under a tenth to a run.
_TRAINED_PER_VALIDATED = 5
_FEWEST_FOR_A_CURVE, _FEWEST_FOR_A_CHOICE = 200, 2000


def cap_on_steps(per_epoch: int) -> int:
    """The longest that a run without a stated length trains."""
    return max(_CAP_EPOCHS * per_epoch, _CAP_STEPS)


@dataclass(frozen=True)
class Checks:
    """The steps after which a run is validated."""

    steps: int
    per_epoch: int
    until_flat: bool

    def at(self, number: int) -> int:
        """The step of a check. They count from 0."""
        if self.until_flat:
            whole_epochs = self.per_epoch * math.ceil(_SHORTEST_INTERVAL / self.per_epoch)
            return min((number + 1) * min(whole_epochs, _LONGEST_INTERVAL), self.steps)
        count = min(max(self.steps // self.per_epoch, _FEWEST_POINTS), _MOST_POINTS, self.steps)
        return self.steps * (number + 1) // count

    def examples(self, batch_size: int) -> int:
        """How many validation examples a check may use."""
        fewest = _FEWEST_FOR_A_CHOICE if self.until_flat else _FEWEST_FOR_A_CURVE
        return max(fewest, self.at(0) * batch_size // _TRAINED_PER_VALIDATED)


@dataclass
class Watch:
    """Follows a run's validation scores, signed so that higher is better, and its losses.

    A coarse score such as accuracy stands still while a run improves, so a falling loss counts as progress too.
    """

    best: tuple[float, float] = (-math.inf, -math.inf)
    best_step: int = 0
    improved_at: int = 0
    score_to_beat: float = -math.inf
    loss_to_beat: float = math.inf
    first_loss: float | None = None

    def is_best(self, step: int, score: float, loss: float) -> bool:
        """Takes in a check. Of equal scores, the one with the lower loss is the better."""
        if not math.isfinite(score + loss):
            return False
        self.first_loss = abs(loss) if self.first_loss is None else self.first_loss
        if score > self.score_to_beat:
            self.improved_at, self.score_to_beat = step, score + _SMALLEST_GAIN * abs(score)
        # A loss that heads for 0 would always fall by some share of itself.
        if loss < self.loss_to_beat:
            self.improved_at, self.loss_to_beat = step, loss - _SMALLEST_GAIN * self.first_loss
        if (score, -loss) <= tuple(self.best):
            return False
        self.best, self.best_step = (score, -loss), step
        return True

    def is_flat(self, step: int, checks: Checks) -> bool:
        patience = max(_PATIENCE_CHECKS * checks.at(0), _PATIENCE_STEPS, _PATIENCE_SHARE * self.improved_at)
        return step - self.improved_at >= patience

    def is_still_learning(self, step: int) -> bool:
        return self.improved_at > (1 - _LAST_STRETCH) * step
