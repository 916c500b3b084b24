"""The error for bad input, and the checks that raise it."""

import difflib
import math
import numbers
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class InputError(ValueError):
    """Something that the user gave can't be used. The CLI prints the message without a traceback."""


@contextmanager
def blaming_input(what: str) -> Iterator[None]:
    """For code that runs the user's model, whose failures are about that model and its data."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        message = " ".join(
            str(error).replace("\x1b[1m", "").replace("\x1b[0m", "").partition("Arguments received")[0].split()
        )
        raise InputError(f"{what}: {type(error).__name__}: {message[:700]}") from error


def positive_number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a finite number above 0. Received: {name}={value!r}")
    return float(value)


def whole_number(name: str, value: Any, low: int = 1, high: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high:,}. Received: {name}={value!r}")
    return int(value)


def fold_name(name: str) -> str:
    """A name without the letter case, hyphens and underscores that don't matter."""
    return name.strip().lower().replace("-", "").replace("_", "")


def one_of(name: str, value: Any, choices: Iterable[str]) -> str:
    """The choice that `value` spells."""
    known = {fold_name(choice): choice for choice in choices}
    folded = fold_name(str(value))
    if folded in known:
        return known[folded]
    close = difflib.get_close_matches(folded, known, n=1)
    hint = f" Did you mean {known[close[0]]!r}?" if close else ""
    raise InputError(f"{name} must be one of {', '.join(known.values())}. Received: {name}={value!r}.{hint}")
