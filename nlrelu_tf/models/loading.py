"""Finds a user's model from any of the forms that `network` may take."""

import os
import zipfile
from pathlib import Path
from typing import Any

import keras

from nlrelu_tf.errors import InputError
from nlrelu_tf.internals.importing import import_object
from nlrelu_tf.internals.seeds import global_seed

__all__ = ["import_object", "load_model", "name_of"]


def name_of(source: Any) -> str:
    """A name for a model that doesn't depend on how many models Keras has named before it."""
    if isinstance(source, keras.Model):
        stem = source.name.rstrip("0123456789").rstrip("_")
        return "model" if stem in ("sequential", "functional") else source.name
    if isinstance(source, str | os.PathLike):
        return Path(source).stem if Path(source).suffix == ".keras" else str(source).rpartition(":")[2]
    return getattr(source, "__name__", "model").replace("<lambda>", "model")


def load_model(source: Any, *, compile: bool = True) -> keras.Model:
    """From a model, a `.keras` path, a function of no arguments that returns a model, or `"module:function"`.

    A file keeps its compiled settings, unless `compile` is false.
    """
    if isinstance(source, keras.Model):
        return source
    if isinstance(source, str) and ":" in source and not source.endswith(".keras"):
        source = import_object(source)
    if isinstance(source, str | os.PathLike):
        return _load_file(Path(source).expanduser(), compile)
    if not callable(source):
        raise InputError(f"network must be a name, a model, a .keras path or a function. Received: {source!r}")
    try:
        # Frozen layers keep their random weights, so those must be the same on every call.
        with global_seed(0):
            model = source()
    except Exception as error:
        raise InputError(f"Calling {name_of(source)}() failed: {type(error).__name__}: {error}") from error
    if not isinstance(model, keras.Model):
        raise InputError(f"{name_of(source)}() must return a keras.Model. Received: {type(model).__name__}")
    return model


def _load_file(path: Path, compile: bool) -> keras.Model:
    if not path.is_file():
        raise InputError(f"There is no model file {path}.")
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a whole .keras file. Save the model with model.save('model.keras').")
    try:
        return keras.saving.load_model(path, compile=compile, safe_mode=True)
    except Exception as error:
        cause = str(error).rpartition("Exception encountered: ")[2][:300]
        raise InputError(
            f"Can't load {path}: {cause}\n"
            "A model with Lambda layers or objects of your own can be given as module:function."
        ) from error
