"""Reads options that may come as values or as the command line's text."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from nlrelu_tf.errors import InputError, positive_number, whole_number
from nlrelu_tf.studies.options import PAPER_BETAS

MOST_SEEDS, MOST_BETAS = 10_000, 1000
_Item = TypeVar("_Item")


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower() == "auto"


def as_list(name: str, value: Any, parse: Callable[[Any], _Item]) -> list[_Item]:
    """The distinct items of a sequence, of a comma-separated text, or of a lone value."""
    if isinstance(value, str):
        value = [part.strip() for part in value.split(",") if part.strip()]
    items = list(dict.fromkeys(map(parse, value if isinstance(value, Iterable) else [value])))
    if not items:
        raise InputError(f"{name} is empty.")
    return items


def as_numbers(name: str, value: Any) -> list[float]:
    def parse(item: Any) -> float:
        try:
            item = float(item) if isinstance(item, str) else item
        except ValueError:
            raise InputError(f"{name} must be numbers with commas between them. Received: {name}={value!r}") from None
        # Sums such as 0.6 + 0.05 * 2 must name the same run as 0.7.
        return float(f"{positive_number(name, item):.12g}")

    return as_list(name, value, parse)


def parse_betas(betas: Any) -> list[float]:
    """From numbers, or from "first:last:step" with the last included."""
    if not isinstance(betas, str) or ":" not in betas:
        values = as_numbers("betas", betas)
    elif betas.count(":") != 2:
        raise InputError(f"Write a range of betas as first:last:step, such as {PAPER_BETAS}. Received: betas={betas!r}")
    else:
        first, last, step = (as_numbers("betas", [part])[0] for part in betas.split(":"))
        if last < first:
            raise InputError(f"A range of betas must rise. Received: betas={betas!r}")
        count = math.floor(min((last - first) / step, MOST_BETAS) + 1e-9) + 1
        values = as_numbers("betas", [first + number * step for number in range(count)])
    if len(values) > MOST_BETAS:
        raise InputError(f"A search may have up to {MOST_BETAS:,} values of beta.")
    return sorted(values)


def as_seeds(seeds: Any, name: str = "seeds") -> int:
    return whole_number(name, seeds, high=MOST_SEEDS)


def as_image_size(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not re.fullmatch(r"\s*\d+\s*([,x×]\s*\d+\s*)?", value):
        raise InputError(
            f"image_size must be a side, or a height and a width as in 32,48. Received: image_size={value!r}"
        )
    sides = tuple(map(int, re.findall(r"\d+", value)))
    return sides if len(sides) == 2 else sides[0]
