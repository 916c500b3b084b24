"""The command that repeats a study."""

import os
import shlex
from collections.abc import Mapping
from typing import Any

# These say where a study runs, and not what it finds.
_NOT_IN_COMMAND = ("verbose", "executor", "scheduler")


def repeat_command(verb: str, function: str, options: Mapping[str, Any], *words: str) -> str:
    """The shell command with these options, or a Python call if one of them is a live object."""
    options = {name: value for name, value in options.items() if value is not None and name not in _NOT_IN_COMMAND}
    flags = [_as_flag(name.replace("_", "-"), value) for name, value in options.items()]
    if None not in flags:
        return shlex.join(["nlrelu", verb, *words, *(word for flag in flags for word in flag or ())])
    arguments = [_as_python(words[0]), _as_python(words[1:])] if words else []
    arguments += [f"{name}={_as_python(value)}" for name, value in options.items()]
    return f"nl.{function}({', '.join(arguments)})"


def _as_flag(name: str, value: Any) -> list[str] | None:
    if isinstance(value, bool):
        return [f"--{name}"] if value else []
    text = _as_text(value)
    return None if text is None else [f"--{name}", text]


def _as_text(value: Any) -> str | None:
    if isinstance(value, Mapping):
        value = [f"{key}:{item}" for key, item in value.items()] if _as_text(list(value.values())) else None
    if isinstance(value, list | tuple | range):
        parts = [None if isinstance(item, list | tuple) else _as_text(item) for item in value]
        return None if None in parts else ",".join(map(str, parts))
    return str(value) if isinstance(value, str | int | float | os.PathLike) else None


def _as_python(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{_as_python(key)}: {_as_python(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple | range):
        return f"[{', '.join(map(_as_python, value))}]"
    if isinstance(value, os.PathLike | str):
        return repr(str(value))
    return str(value) if isinstance(value, int | float) else getattr(value, "__name__", f"<{type(value).__name__}>")
