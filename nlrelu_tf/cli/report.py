"""`nlrelu report`."""

from typing import Annotated

import typer

import nlrelu_tf as nl
from nlrelu_tf.cli.options import Json


def report(folder: Annotated[str, typer.Argument(help="A study's folder.")], json: Json = False) -> None:
    """Rebuild a study's report, tables and figures, even if the study is unfinished."""
    study = nl.load_study(folder)
    page = study.report()
    print(study.to_json() if json else f"{study}\n\nReport: {page}")
