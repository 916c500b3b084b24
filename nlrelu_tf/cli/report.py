"""`nlrelu report`."""

import click

import nlrelu_tf as nl
from nlrelu_tf.cli import options as shared


@click.command()
@click.argument("folder")
@shared.json_option
def report(folder: str, json: bool) -> None:
    """Rebuild the report of the study in FOLDER, finished or not."""
    study = nl.load_study(folder)
    page = study.report()
    print(study.to_json() if json else f"{study}\n\nReport: {page}")
