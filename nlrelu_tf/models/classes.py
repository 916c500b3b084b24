"""The names of a saved classifier's outputs."""

import json
import os
import zipfile
from pathlib import Path

from nlrelu_tf.errors import InputError

# A `.keras` file is a zip archive, and Keras passes over a member that it doesn't know.
CLASSES_MEMBER = "classes.json"


def load_classes(path: str | os.PathLike[str]) -> list[str]:
    """The classes of a model that a study saved. Output `i` stands for class `i`, and a lone unit for the second."""
    try:
        with zipfile.ZipFile(Path(path).expanduser()) as archive:
            return json.loads(archive.read(CLASSES_MEMBER))
    except KeyError:
        raise InputError(f"{path} names no classes. Only a classifier that a study saved does.") from None
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"Can't read {path} as a .keras file: {error}") from error
