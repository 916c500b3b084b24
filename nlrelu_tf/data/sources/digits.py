"""scikit-learn's digits, which need no download."""

from nlrelu_tf.data.dataset import Dataset

_WHITE = 16


def load_digits() -> Dataset:
    from sklearn import datasets

    digits = datasets.load_digits()
    return Dataset.from_arrays(digits.images[..., None] / _WHITE, digits.target, name="digits")
