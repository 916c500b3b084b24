"""Turns Python's options into the command line's, and prints what a command found."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any

import typer

from nlrelu_tf.cli.launcher import load_tensorflow
from nlrelu_tf.errors import InputError
from nlrelu_tf.studies.options import RunningOptions, TrainingOptions, declared

Network = Annotated[str, typer.Option(help="A catalogue name such as lenet5, a .keras file, or module:function.")]
Data = Annotated[str, typer.Option(help="digits, a tensorflow-datasets name, a table, an .npz file, or a folder.")]
Seeds = Annotated[str, typer.Option(help="How many seeds; a verdict takes three. auto adds seeds until it stands.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="List the runs, estimate time and memory, and train nothing.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
_PANELS = (("Running", RunningOptions), ("Training", TrainingOptions))
_Command = Callable[..., None]


def with_options(options: type, only: Collection[str] | None = None) -> Callable[[_Command], _Command]:
    """Lets a command's `**options` stand for these, and loads TensorFlow once its line has been read."""

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            load_tensorflow(for_workers="workers" in arguments and not arguments["scheduler"])
            command(**arguments)

        parameters = list(inspect.signature(command).parameters.values())[:-1]
        for name, (_, about) in reversed(declared(options).items()):
            if about.cli is not None and (only is None or name in only):
                panels = (title for title, group in _PANELS if _is_part_of(group, options) and name in declared(group))
                option = typer.Option(help=about.text, rich_help_panel=None if only else next(panels, None))
                annotation = Annotated[about.cli | None, option]  # type: ignore[name-defined]
                parameters.append(
                    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
                )
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate


def _is_part_of(group: type, options: type) -> bool:
    return declared(group).keys() <= declared(options).keys()


def read_seeds(text: str) -> Any:
    try:
        return "auto" if text.strip().lower() == "auto" else int(text)
    except ValueError:
        raise InputError(f"--seeds must be a whole number or auto. Received: {text!r}") from None


def show(outcome: Any, as_json: bool) -> None:
    """Prints a study or a dry run. A study with errors makes the command fail."""
    is_study = hasattr(outcome, "folder")
    if as_json:
        print(outcome.to_json())
    else:
        print(f"\n{outcome}" + (f"\n\nReport: {outcome.folder / 'report.html'}" if is_study else ""))
    if is_study and (outcome.runs["status"] == "error").any():
        raise typer.Exit(1)
