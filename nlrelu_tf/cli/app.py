"""Joins the commands, and turns bad input into a message and an exit status."""

import logging
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from nlrelu_tf import __version__
from nlrelu_tf.cli import compare, diagnose, report, reproduce, train, tune
from nlrelu_tf.errors import InputError

app = typer.Typer(
    help="Learn whether NLReLU, ln(β·max(0, x) + 1), helps a network, and at which β.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"nlrelu-tf {__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    pass


for command in (compare.compare, tune.tune, train.train, reproduce.reproduce, diagnose.diagnose, report.report):
    app.command()(command)


def run(arguments: Sequence[str] | None = None) -> None:
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        app(arguments, prog_name="nlrelu")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
