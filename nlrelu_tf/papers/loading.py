"""Opens a stored study of any kind. It stands here because a reproduction needs its paper."""

import os
from pathlib import Path

from nlrelu_tf.papers.reproduction import Reproduction
from nlrelu_tf.studies.beta_study import BetaStudy
from nlrelu_tf.studies.store import Store
from nlrelu_tf.studies.study import Study

_KINDS = {"train": Study, "compare": Study, "tune": BetaStudy, "reproduce": Reproduction}


def load_study(folder: str | os.PathLike[str]) -> Study:
    """Opens the study in a folder, finished or not, and even while another process is running it."""
    path = Path(folder).expanduser()
    return _KINDS[Store(path).read_plan().kind](path)
