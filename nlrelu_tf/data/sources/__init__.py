"""Finds a data set from a name, a path or an object. Each source's libraries are imported only when it is used."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.errors import InputError, fold_name, whole_number

_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".pq"}


def load_dataset(
    source: Any,
    archive_dir: str | os.PathLike[str] | None = None,
    *,
    image_size: int | tuple[int, int] | None = None,
    target: str | Sequence[str] | None = None,
) -> Dataset:
    """Loads and checks a data set. Folders, named sets and streams are decoded into a cache on disk.

    Args:
        source: `"digits"` (offline); the name of a supervised image set in tensorflow-datasets, such as `"mnist"`,
            `"fashion_mnist"` or `"cifar10"`; the path of a folder of images by class, or of an `.npz`, `.csv`, `.tsv`
            or `.parquet` file; a DataFrame; a finite `tf.data.Dataset`; or a `Dataset`. Write `"./mnist"` for a
            folder that has a data set's name.
        archive_dir: A folder that holds the archives of a named set. With it, nothing is downloaded.
        image_size: The side, or (height, width), to resize the images to. A folder's by default take their
            commonest size.
        target: The column of a table that is to be predicted, or a list of them.
    """
    size = _read_size(image_size)
    if _is_table(source):
        from nlrelu_tf.data.sources.tables import load_table

        if size:
            raise InputError("image_size applies to images, but the data is a table.")
        return load_table(_existing(source) if isinstance(source, str | os.PathLike) else source, target)
    if target is not None:
        raise InputError(
            "target names a column, so the data must be a DataFrame, or a .csv, .tsv or .parquet file. "
            f"Received: {source if isinstance(source, str | os.PathLike) else type(source).__name__}"
        )
    if isinstance(source, str) and _is_tfds_name(source, archive_dir is not None):
        from nlrelu_tf.data.sources.tfds import load_named

        return load_named(source, None if archive_dir is None else Path(archive_dir).expanduser(), size)
    if _is_folder(source):
        from nlrelu_tf.data.sources.folders import load_folder

        return load_folder(Path(source).expanduser(), size)
    dataset = _load_arrays(source)
    if size:
        from nlrelu_tf.data.resizing import resize_dataset

        return resize_dataset(dataset, size)
    return dataset


def size_for_model(source: Any, input_shape: tuple[Any, ...]) -> tuple[int, int] | None:
    """A folder's images have no size of their own, so they take the one that a model needs."""
    fixed = len(input_shape) == 3 and all(input_shape)
    return (input_shape[0], input_shape[1]) if fixed and _is_folder(source) else None


def _load_arrays(source: Any) -> Dataset:
    if isinstance(source, Dataset):
        return source
    if hasattr(source, "element_spec"):
        return Dataset.from_tf_dataset(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            "dataset must be a name, a path, a DataFrame, a tf.data.Dataset or a Dataset. For arrays, use "
            f"Dataset.from_arrays. Received: {type(source).__name__}"
        )
    if _built_in_name(source) == "digits":
        from nlrelu_tf.data.sources.digits import load_digits

        return load_digits()
    from nlrelu_tf.data.sources.npz import load_npz

    return load_npz(_existing(source))


def _existing(source: str | os.PathLike[str]) -> Path:
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    return path


def _built_in_name(source: Any) -> str | None:
    """These names mean the same even beside a folder that is called so."""
    return name if isinstance(source, str) and (name := fold_name(source)) in ("digits", "mnist", "cifar10") else None


def _is_table(source: Any) -> bool:
    if isinstance(source, str | os.PathLike):
        # The last suffix may be a compression's, as in data.csv.gz.
        suffixes = [suffix.lower() for suffix in Path(source).suffixes[-2:]]
        return bool(_TABLE_SUFFIXES.intersection(suffixes)) and suffixes[-1] != ".npz"
    return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)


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
    sides = image_size if isinstance(image_size, tuple | list) else (image_size, image_size)
    if len(sides) != 2:
        raise InputError(f"image_size must be a side, or (height, width). Received: image_size={image_size!r}")
    return whole_number("image_size", sides[0]), whole_number("image_size", sides[1])
