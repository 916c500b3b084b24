"""The metrics that a verdict can judge, and what each example contributes to them.

A contribution is the metric plus the example's influence on it. So contributions average to the metric, and their
spread gives its sampling error, also where the metric isn't a mean of anything. Libraries give only the score.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

MOST_CONTRIBUTIONS = 20_000
_CLASSES, _VALUES = ("classification", "multilabel"), ("regression", "custom")


@dataclass(frozen=True)
class Metric:
    """A metric of targets and predictions, which are a probability for each class or label, or else values.

    Attributes:
        observe: Cuts a batch down to a row per example with all that `score` needs, since outputs may be large.
        score: From all the rows to the examples' contributions.
    """

    higher_is_better: bool
    tasks: tuple[str, ...]
    observe: Callable[[np.ndarray, np.ndarray], np.ndarray]
    score: Callable[[np.ndarray], np.ndarray] = lambda observed: observed

    def contributions(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return self.score(self.observe(y, predictions))


def pooled(contributions: np.ndarray) -> np.ndarray:
    """A bounded number of values with the same mean. Groups are strided, since data is often sorted by class."""
    if len(contributions) > MOST_CONTRIBUTIONS:
        mean, groups = contributions.mean(), np.arange(len(contributions)) % MOST_CONTRIBUTIONS
        contributions = mean + np.bincount(groups, contributions - mean) * MOST_CONTRIBUTIONS / len(groups)
    return contributions.astype(np.float32)


def _rows(array: np.ndarray) -> np.ndarray:
    return np.reshape(array, (len(array), -1))


def _per_class(y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """A lone probability stands for the second of two classes."""
    predictions = _rows(predictions)
    return np.hstack([1 - predictions, predictions]) if y.ndim == 1 and predictions.shape[1] == 1 else predictions


def _truths(y: np.ndarray, columns: int) -> np.ndarray:
    return y[:, None] == np.arange(columns) if y.ndim == 1 else y > 0.5


def _decisions(y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """(example, truth or decision, class or label)."""
    scores = _per_class(y, predictions)
    decided = _truths(scores.argmax(1) if y.ndim == 1 else scores, scores.shape[1])
    return np.stack([_truths(y, scores.shape[1]), decided], 1)


def _hits(y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    if y.ndim == 1:
        return (_per_class(y, predictions).argmax(1) == y).astype(float)
    return ((y > 0.5) == (predictions > 0.5)).mean(1)


def _positive_decisions(y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    decisions = _decisions(y, predictions)
    return decisions[..., 1:] if y.ndim == 1 and decisions.shape[2] == 2 else decisions


def _rankings(y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    scores = _per_class(y, predictions)
    both = np.stack([_truths(y, scores.shape[1]), scores], 1)
    return both[..., 1:] if y.ndim == 1 and scores.shape[1] == 2 else both


def _errors(y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    return _rows(predictions).astype(float) - _rows(y)


def _columns(observed: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    return ((first.astype(float), second.astype(float)) for first, second in observed.transpose(2, 1, 0))


def _average(columns: Iterable[np.ndarray], examples: int, otherwise: float) -> np.ndarray:
    """The mean over the columns in which a metric is defined."""
    total, count = np.zeros(examples), 0
    for column in columns:
        total, count = total + column, count + 1
    return total / count if count else total + otherwise


def _ratio(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    ratio = numerators.sum() / denominators.sum()
    return ratio + (numerators - ratio * denominators) / denominators.mean()


def _balanced_accuracy(observed: np.ndarray) -> np.ndarray:
    recalls = (_ratio(truth * decided, truth) for truth, decided in _columns(observed) if truth.any())
    return _average(recalls, len(observed), 0)


def _f1(observed: np.ndarray) -> np.ndarray:
    pairs = ((2 * truth * decided, truth + decided) for truth, decided in _columns(observed))
    return _average((_ratio(*pair) for pair in pairs if pair[1].any()), len(observed), 0)


def _auc(observed: np.ndarray) -> np.ndarray:
    def one_against_rest(positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
        # DeLong's placements: the share of the other side that an example is rightly ranked against.
        placements = np.empty(len(scores))
        for side, signed in ((positive, scores), (~positive, -scores)):
            others = np.sort(signed[~side])
            below = np.searchsorted(others, signed[side], "left") + np.searchsorted(others, signed[side], "right")
            placements[side] = below / (2 * len(others))
        area = placements[positive].mean()
        return area + (placements - area) / np.where(positive, positive.mean(), 1 - positive.mean())

    areas = (one_against_rest(truth > 0, scores) for truth, scores in _columns(observed) if 0 < truth.mean() < 1)
    return _average(areas, len(observed), 0.5)


def _rmse(squares: np.ndarray) -> np.ndarray:
    root = np.sqrt(squares.mean())
    return root + (squares - root**2) / (2 * root) if root > 0 else squares


def _r2(observed: np.ndarray) -> np.ndarray:
    shares = (1 - _ratio(errors**2, (y - y.mean()) ** 2) for y, errors in _columns(observed) if np.ptp(y))
    return _average(shares, len(observed), 0)


METRICS = {
    "accuracy": Metric(True, _CLASSES, _hits),
    "balanced_accuracy": Metric(True, ("classification",), _decisions, _balanced_accuracy),
    "auc": Metric(True, _CLASSES, _rankings, _auc),
    "f1": Metric(True, _CLASSES, _positive_decisions, _f1),
    "rmse": Metric(False, _VALUES, lambda y, predictions: np.square(_errors(y, predictions)).mean(1), _rmse),
    "mae": Metric(False, _VALUES, lambda y, predictions: np.abs(_errors(y, predictions)).mean(1)),
    "r2": Metric(True, _VALUES, lambda y, predictions: np.stack([_rows(y), _errors(y, predictions)], 1), _r2),
}
