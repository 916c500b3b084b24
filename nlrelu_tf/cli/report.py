"""`nlrelu report`."""

from typing import Annotated

import typer

import nlrelu_tf as nl


def report(folder: Annotated[str, typer.Argument(help="A study's folder.")]) -> None:
    """Rebuild a study's report, tables and figures, even if the study is unfinished."""
    study = nl.load_study(folder)
    print(f"{study}\n\nReport: {study.report()}")
