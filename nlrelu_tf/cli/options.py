"""Turns Python's options into the command line's, and prints what a command found."""

import functools
from collections.abc import Callable, Collection
from typing import Any

import click

from nlrelu_tf.cli.launcher import load_tensorflow
from nlrelu_tf.studies.options import declared

_Command = Callable[..., None]

network_option = click.option(
    "--network", default="mlp", help="A catalogue name such as lenet5, a .keras file, or module:function."
)
dataset_option = click.option(
    "--dataset", default="digits", help="digits, a tensorflow-datasets name, a table, an .npz file, or a folder."
)
dry_run_option = click.option(
    "--dry-run", is_flag=True, default=False, help="List the runs, estimate time and memory, and train nothing."
)
json_option = click.option("--json", is_flag=True, help="Print the result as JSON.")


def seeds_option(default: int) -> Callable[[_Command], _Command]:
    def read(context: click.Context, option: click.Parameter, text: str) -> Any:
        return "auto" if text.strip().lower() == "auto" else click.INT(text, option, context)

    about = "How many seeds; a verdict takes three. auto adds seeds until it stands."
    return click.option("--seeds", default=str(default), callback=read, metavar="INTEGER|auto", help=about)


def with_options(options: type, only: Collection[str] | None = None) -> Callable[[_Command], _Command]:
    """Lets a command's `**options` stand for these, and loads TensorFlow once its line has been read."""

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def loading(**arguments: Any) -> None:
            load_tensorflow(for_workers="workers" in arguments and not arguments["scheduler"])
            command(**arguments)

        decorated: _Command = loading
        for name, (_, about) in reversed(declared(options).items()):
            if about.cli is not None and (only is None or name in only):
                word = name.replace("_", "-")
                flags = f"--{word}/--no-{word}" if about.cli is bool else f"--{word}"
                decorated = click.option(flags, type=about.cli, default=None, help=about.text)(decorated)
        return decorated

    return decorate


def show(outcome: Any, as_json: bool) -> None:
    """Prints a study or a dry run. A study with errors makes the command fail."""
    is_study = hasattr(outcome, "folder")
    if as_json:
        print(outcome.to_json())
    else:
        print(f"\n{outcome}" + (f"\n\nReport: {outcome.folder / 'report.html'}" if is_study else ""))
    if is_study and (outcome.runs["status"] == "error").any():
        raise SystemExit(1)
