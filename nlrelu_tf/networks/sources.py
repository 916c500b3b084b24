"""Finds a network from any of the forms that `network` may take."""

import importlib
import os
import runpy
import sys
import zipfile
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from nlrelu_tf.errors import InputError
from nlrelu_tf.models.seeding import global_seed
from nlrelu_tf.models.user import UserNetwork
from nlrelu_tf.networks.catalogue import CatalogueNetwork

Network = CatalogueNetwork | UserNetwork


def resolve_network(network: Any, **options: Any) -> Network:
    """From a catalogue name with its options, or anything that `load_model` takes."""
    if isinstance(network, str) and ":" not in network and not Path(network).suffix:
        return CatalogueNetwork.parse(network, **options)
    for option, value in options.items():
        if value is not None:
            raise InputError(f"{option} applies only to the papers' networks. Received: {option}={value!r}")
    # A GPU's memory is for the workers.
    with tf.device("CPU:0"):
        return UserNetwork.of(load_model(network), name_of(network))


def name_of(source: Any) -> str:
    """A name for a model that doesn't depend on how many models Keras has named before it."""
    if isinstance(source, keras.Model):
        stem = source.name.rstrip("0123456789").rstrip("_")
        return "model" if stem in ("sequential", "functional") else source.name
    if isinstance(source, str | os.PathLike):
        return Path(source).stem if Path(source).suffix == ".keras" else str(source).rpartition(":")[2]
    return getattr(source, "__name__", "model").replace("<lambda>", "model")


def load_model(source: Any) -> keras.Model:
    """From a model, a `.keras` path, a function of no arguments that returns a model, or `"module:function"`."""
    if isinstance(source, keras.Model):
        return source
    if isinstance(source, str) and ":" in source and not source.endswith(".keras"):
        source = _import_function(source)
    if isinstance(source, str | os.PathLike):
        return _load_file(Path(source).expanduser())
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


def _import_function(reference: str) -> Any:
    module, _, function = reference.rpartition(":")
    # A console script, unlike `python`, doesn't look in the current folder.
    folder = str(Path(module).resolve().parent if module.endswith(".py") else Path.cwd())
    sys.path.insert(0, folder)
    try:
        names = runpy.run_path(module) if module.endswith(".py") else vars(importlib.import_module(module))
    except Exception as error:
        raise InputError(f"Can't import {module}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)
    if function not in names:
        raise InputError(f"{module} has no function {function!r}.")
    return names[function]


def _load_file(path: Path) -> keras.Model:
    if not path.is_file():
        raise InputError(f"There is no model file {path}.")
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a whole .keras file. Save the model with model.save('model.keras').")
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:
        cause = str(error).rpartition("Exception encountered: ")[2][:300]
        raise InputError(
            f"Can't load {path}: {cause}\nA model with custom or Lambda layers can be given as module:function."
        ) from error
