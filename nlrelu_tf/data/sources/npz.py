"""NumPy's .npz files, with the names that Keras gives its arrays."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.data.storage import largest_in_memory
from nlrelu_tf.errors import InputError, fold_name
from nlrelu_tf.machine import gigabytes

_SPLITS = {"": ("train", "training", ""), "_val": ("val", "valid", "validation", "dev"), "_test": ("test", "testing")}
_ROLES = {
    **{f"{part}{suffix}": (part, names) for part in "xy" for suffix, names in _SPLITS.items()},
    **{f"sample_weight{suffix}": ("sampleweight", _SPLITS[suffix]) for suffix in ("", "_test")},
}


def load_npz(path: Path) -> Dataset:
    if not zipfile.is_zipfile(path):
        raise InputError(
            f"{path} is not a whole .npz file. A data set on disk is an .npz, .csv, .tsv or .parquet file, or a folder "
            "of images."
        )
    try:
        with np.load(path, allow_pickle=False) as archive:
            keys = _find_keys(archive.files)
            if not {"x", "y"} <= keys.keys():
                raise InputError(
                    f"{path} needs the arrays x_train and y_train. It holds: {', '.join(archive.files[:10])}"
                )
            if (size := sum(member.file_size for member in archive.zip.infolist())) > largest_in_memory():
                raise InputError(
                    f"{path} is too large for memory: it takes {gigabytes(size)}, over a third of this machine's. Save "
                    'its arrays as .npy files, and give np.load(file, mmap_mode="r") to Dataset.from_arrays.'
                )
            arrays = {role: archive[key] for role, key in keys.items()}
            unused = [key for key in archive.files if key not in keys.values()]
    except InputError:
        raise
    except (ValueError, OSError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} can't be read; it must hold arrays of numbers or strings, not objects: {error}"
        ) from error
    dataset = Dataset.from_arrays(**arrays, name=path.stem)
    notes = (f"These arrays of {path.name} are not used: {', '.join(unused[:10])}.",) if unused else ()
    return dataset.with_same_inputs(notes=notes + dataset.notes)


def _find_keys(files: list[str]) -> dict[str, str]:
    """The file's key for each argument of `from_arrays`. It may be written x_train or train_x, in any case."""
    keys, found = {fold_name(key): key for key in files}, {}
    for role, (part, names) in _ROLES.items():
        spellings = [spelling for name in names for spelling in (part + name, name + part) if spelling in keys]
        if spellings:
            found[role] = keys[spellings[0]]
    return found
