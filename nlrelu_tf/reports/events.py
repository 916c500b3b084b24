"""Runs as TensorBoard's event files."""

import re
import time
from pathlib import Path
from typing import Any

import pandas as pd
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from nlrelu_tf.files import replacing

_SETTINGS = (
    *("network", "dataset", "activation", "variant", "beta", "learning_rate", "schedule", "seed", "fold", "steps"),
    *("batch_size", "optimizer", "loss", "precision", "positions", "hidden_layers", "initializer", "status"),
)
# TensorBoard's own writers name a file by the time, so that writing again would draw each curve twice.
_FILE = "events.out.tfevents.0.nlrelu"
_FINAL = re.compile(r"(train|val|test)_(?!examples$).+|seconds|latency_seconds")


def write_events(folder: Path, runs: pd.DataFrame, curves: pd.DataFrame) -> Path:
    """A folder for each run: its settings, its curves, and its scores under `final/`."""
    by_key = dict(list(curves.loc[:, "step":].groupby(curves["key"])))
    for run in runs[runs["status"] != "error"].to_dict("records"):
        settings = {name: run[name] for name in _SETTINGS if pd.notna(run.get(name))}
        events = [Event(file_version="brain.Event:2"), Event(summary=hparams_pb(settings, trial_id=run["key"]))]
        for point in by_key.get(run["key"], pd.DataFrame()).to_dict("records"):
            events.append(_scalars(point.pop("step"), point))
        final = {f"final/{name}": value for name, value in run.items() if _FINAL.fullmatch(name)}
        events.append(_scalars(run["steps_trained"] if pd.notna(run["steps_trained"]) else 0, final))
        name = re.sub(r"[^\w.]+", "_", run["variant"])[:40].lstrip(".")
        with replacing(folder / f"{name}-seed{run['seed']}-{run['key'][:8]}" / _FILE) as file:
            writer = RecordWriter(file)
            for event in events:
                event.wall_time = time.time()
                writer.write(event.SerializeToString())
    return folder


def _scalars(step: float, values: dict[str, Any]) -> Event:
    known = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items() if pd.notna(value)]
    return Event(step=int(step), summary=Summary(value=known))
