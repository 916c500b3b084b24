"""Joins the commands, and turns bad input into a message and an exit status."""

import logging
import sys
from collections.abc import Sequence

import click

from nlrelu_tf import __version__
from nlrelu_tf.cli import compare, diagnose, report, reproduce, train, tune
from nlrelu_tf.errors import InputError


@click.group(
    commands=[compare.compare, tune.tune, train.train, reproduce.reproduce, diagnose.diagnose, report.report],
    context_settings={"show_default": True, "max_content_width": 120},
)
@click.version_option(__version__, message="nlrelu-tf %(version)s")
def app() -> None:
    """Learn whether NLReLU, ln(β·max(0, x) + 1), helps a network, and at which β."""


def run(arguments: Sequence[str] | None = None) -> None:
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        # On Windows, Click would otherwise expand a `*` or a `%NAME%` in any value.
        sys.exit(app(arguments, "nlrelu", standalone_mode=False, windows_expand_args=False) or 0)
    except click.Abort:
        raise KeyboardInterrupt from None
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
