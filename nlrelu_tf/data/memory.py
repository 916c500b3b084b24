"""How much memory this machine has for data and runs."""

from nlrelu_tf.errors import InputError
from nlrelu_tf.machine import gigabytes, total_memory

# The caller, a worker, and TensorFlow inside that worker each hold the data.
_COPIES_OF_DATA = 3


def largest_dataset() -> int:
    return total_memory() // _COPIES_OF_DATA


def require_room(size: int, what: str, advice: str = "Use fewer or smaller examples.") -> None:
    if size > largest_dataset():
        raise InputError(
            f"{what} is too large for memory: it takes {gigabytes(size)}, and the limit on this machine is "
            f"{gigabytes(largest_dataset())}, a third of its memory. {advice}"
        )
