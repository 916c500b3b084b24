"""Writes a trained run as a `.keras` file that takes the data as its owner keeps it."""

import json
import os
import zipfile
from pathlib import Path

import keras
import tensorflow as tf

from nlrelu_tf.errors import InputError
from nlrelu_tf.execution.planned import PlannedRun
from nlrelu_tf.models.classes import CLASSES_MEMBER
from nlrelu_tf.models.inspection import all_layers, refresh_state
from nlrelu_tf.studies.store import Store
from nlrelu_tf.training.checkpoints import load_arrays
from nlrelu_tf.training.compiling import with_output_scale


def save_model(run: PlannedRun, store: Store, target: Path) -> None:
    result, saved = store.read_result(run.spec.key), load_arrays(store.weights_path(run.spec.key))
    if result is None or result.status in ("error", "diverged") or saved is None:
        cause = result.values.get("error", f"its status is {result.status}") if result else "it has no record"
        raise InputError(f"{target} wasn't written, since the run failed: {cause}")
    recipe, dataset = run.spec.recipe, run.material.dataset
    with tf.device("CPU:0"):
        model = with_output_scale(run.spec.build().model, recipe)
        model.set_weights(saved[0]["weights"])
        refresh_state(model)
        model = recipe.feed.attach(model, dataset)
        model = dataset.table.attach(model) if dataset.table else model
    # Keras insists on the suffix, so the unfinished file can't take the usual one.
    unfinished = target.with_name(f".{os.getpid()}.{target.name}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _write(model, dataset.classes, unfinished)
        unfinished.replace(target)
    except (OSError, NotImplementedError, TypeError) as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())[:300]
        raise InputError(f"Can't write {target}: {cause}. The trained weights are kept in {store.folder}.") from error
    finally:
        if unfinished.exists():
            unfinished.unlink()


def _write(model: keras.Model, classes: tuple[str, ...], path: Path) -> None:
    # The optimiser's state wasn't kept, and Keras warns on loading a file whose optimiser lacks it.
    for part in all_layers(model):
        if isinstance(part, keras.Model) and part.compiled and part.optimizer and not part.optimizer.built:
            part.optimizer.build(part.trainable_variables)
    model.save(path)
    if classes:
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(CLASSES_MEMBER, json.dumps(classes))
