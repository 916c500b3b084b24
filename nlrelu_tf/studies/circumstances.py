"""What a report says about how a study ran: its settings, and what is missing from it."""

import pandas as pd

from nlrelu_tf import __version__
from nlrelu_tf.execution.progress import duration
from nlrelu_tf.studies.plan import Plan
from nlrelu_tf.studies.records import Records

_SETTINGS = (
    *("network", "dataset", "stem", "positions", "hidden_layers", "initializer", "loss", "optimizer", "learning_rate"),
    *("schedule", "batch_size", "steps", "precision", "machine", "threads", "replicas", "versions"),
)
_CLASSES_SHOWN = 30


def caveats(records: Records) -> list[str]:
    sentences = [f"{path} is damaged, and isn't counted." for path in records.damaged]
    if records.pending:
        sentences.append(f"Unfinished: {records.pending} of {records.planned} runs have not been trained yet.")
    runs = _every_run(records)
    if len(errors := runs.loc[runs["status"] == "error", "error"]):
        sentences.append(f"{len(errors)} run(s) ended in an error and aren't scored. The first: {errors.iloc[0]}")
    return sentences


def settings(plan: Plan, records: Records) -> dict[str, str]:
    runs = records.scored
    shown = {"task": plan.details["task"]} if plan.details.get("task") else {}
    shown["metric"] = f"{plan.scale.label} ({'higher' if plan.scale.higher_is_better else 'lower'} is better)"
    for column in (name for name in _SETTINGS if name in runs):
        if values := [
            f"{value:g}" if isinstance(value, float) else str(value) for value in runs[column].dropna().unique()
        ]:
            shown[column.replace("_", " ")] = "; ".join(values)
    if runs["until_flat"].any():
        shown["steps"] = f"until validation stops improving, and at most {shown['steps']}"
    if plan.details.get("looks"):
        shown["seeds"] = f"added until each verdict stands, looking at {', '.join(map(str, plan.details['looks']))}"
    if classes := plan.details.get("classes"):
        shown["classes"] = ", ".join(classes[:_CLASSES_SHOWN]) + (", …" if classes[_CLASSES_SHOWN:] else "")
    total = _every_run(records)["seconds"].sum()
    return {**shown, "time in all runs": duration(total), "report by": f"nlrelu-tf {__version__}"}


def _every_run(records: Records) -> pd.DataFrame:
    return pd.concat([records.scored, records.trials]).drop_duplicates("key")
