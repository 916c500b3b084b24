"""Opens a stored study of any kind. It stands here because a reproduction needs its paper."""

import os
from pathlib import Path

from nlrelu_tf.studies.beta_study import BetaStudy
from nlrelu_tf.studies.store import Store
from nlrelu_tf.studies.study import Study


def load_study(folder: str | os.PathLike[str]) -> Study:
    """Opens the study in a folder, finished or not, and even while another process is running it."""
    path = Path(folder).expanduser()
    kind = Store(path).read_plan().kind
    if kind == "reproduce":
        # Only the papers need TensorFlow, which takes seconds to import.
        from nlrelu_tf.papers.reproduction import Reproduction

        return Reproduction(path)
    return BetaStudy(path) if kind == "tune" else Study(path)
