"""Finds a data set from a name or a path."""

import os
import re
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.data.folders import load_folder
from nlrelu_tf.data.memory import require_room
from nlrelu_tf.data.resizing import resize_dataset
from nlrelu_tf.errors import InputError, fold_name, whole_number

_DIGITS_WHITE = 16
_NPZ_KEYS = {
    "x": ("x_train", "x"),
    "y": ("y_train", "y"),
    "x_test": ("x_test",),
    "y_test": ("y_test",),
    "x_val": ("x_val", "x_valid"),
    "y_val": ("y_val", "y_valid"),
}


def load_dataset(
    source: Any, archive_dir: str | os.PathLike[str] | None = None, *, image_size: int | tuple[int, int] | None = None
) -> Dataset:
    """Loads a classification data set into memory.

    Args:
        source: `"digits"` (offline); the name of a supervised image set in tensorflow-datasets, such as `"mnist"`,
            `"fashion_mnist"` or `"cifar10"`; the path of an `.npz` file or of a folder of images by class; a finite
            `tf.data.Dataset`; or a `Dataset`. Write `"./mnist"` for a folder that has a data set's name.
        archive_dir: A folder that holds the archives of a named set. With it, nothing is downloaded.
        image_size: The side, or (height, width), to resize the images to. A folder's by default take their
            commonest size.
    """
    size = _read_size(image_size)
    if isinstance(source, str) and _is_tfds_name(source, archive_dir is not None):
        # tensorflow-datasets is slow to import, and most sources don't need it.
        from nlrelu_tf.data.tfds_source import load_named

        return load_named(source, None if archive_dir is None else Path(archive_dir).expanduser(), size)
    if _is_folder(source):
        return load_folder(Path(source).expanduser(), size)
    dataset = _load_arrays(source)
    return resize_dataset(dataset, size) if size else dataset


def size_for_model(source: Any, input_shape: tuple[Any, ...]) -> tuple[int, int] | None:
    """A folder's images have no size of their own, so they take the one that a model needs."""
    fixed = len(input_shape) == 3 and all(input_shape)
    return (input_shape[0], input_shape[1]) if fixed and _is_folder(source) else None


def _load_arrays(source: Any) -> Dataset:
    if isinstance(source, Dataset):
        return source
    if isinstance(source, tf.data.Dataset):
        return Dataset.from_tf_dataset(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            "dataset must be a name, a path, a tf.data.Dataset or a Dataset. For arrays, use Dataset.from_arrays. "
            f"Received: {type(source).__name__}"
        )
    if _built_in_name(source) == "digits":
        digits = load_digits()
        return Dataset.from_arrays(digits.images[..., None] / _DIGITS_WHITE, digits.target, name="digits")
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    return replace(_load_npz(path), name=path.stem)


def _built_in_name(source: Any) -> str | None:
    """These names mean the same even beside a folder that is called so."""
    return name if isinstance(source, str) and (name := fold_name(source)) in ("digits", "mnist", "cifar10") else None


def _is_folder(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and not _built_in_name(source) and Path(source).expanduser().is_dir()


def _is_tfds_name(source: str, has_archives: bool) -> bool:
    if name := _built_in_name(source):
        return name != "digits"
    # A folder of archives is often called after its data set.
    return bool(re.fullmatch(r"[A-Za-z][\w-]*(/[\w-]+)?", source)) and (has_archives or not Path(source).exists())


def _read_size(image_size: int | tuple[int, int] | None) -> tuple[int, int] | None:
    if image_size is None:
        return None
    height, width = image_size if isinstance(image_size, tuple | list) else (image_size, image_size)
    return whole_number("image_size", height), whole_number("image_size", width)


def _load_npz(path: Path) -> Dataset:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a whole .npz file. A data set on disk is an .npz file or a folder of images.")
    try:
        with np.load(path, allow_pickle=False) as archive:
            require_room(sum(member.file_size for member in archive.zip.infolist()), str(path))
            keys = {key.lower(): key for key in archive.files}
            found = {role: keys[name] for role, names in _NPZ_KEYS.items() for name in names[::-1] if name in keys}
            if not {"x", "y"} <= found.keys():
                raise InputError(
                    f"{path} needs the arrays x_train and y_train. It holds: {', '.join(archive.files[:10])}"
                )
            arrays = {role: archive[key] for role, key in found.items()}
    except InputError:
        raise
    except (ValueError, OSError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} can't be read; it must hold arrays of numbers or strings, not objects: {error}"
        ) from error
    return Dataset.from_arrays(**arrays)
