"""A study's folder: its plan, and a record for each finished run. docs/format.md describes the files."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import filelock

from nlrelu_tf.errors import InputError
from nlrelu_tf.files import PARTIAL_SUFFIX
from nlrelu_tf.studies import formats
from nlrelu_tf.studies.formats import DamagedFileError
from nlrelu_tf.studies.plan import Plan
from nlrelu_tf.training.result import RunResult

_PLAN, _EARLIER, _RECORDS, _LOCK = "study.json", "earlier", "records", ".lock"
_OUTPUTS = (
    *("runs.csv", "curves.csv", "rate_search.csv", "published_vs_measured.csv"),
    *("report.html", "figures", "tables", "tensorboard"),
)
_KEY = "[0-9a-f]+"
_LEFTOVER = re.compile(rf"{_KEY}\.(json|npz)\..+{re.escape(PARTIAL_SUFFIX)}")
# Removing the lock's file after its release could take it from its next holder. But Windows can't remove an open
# file, and there filelock removes it on release.
_REMOVES_HELD_LOCK = os.name != "nt"


class Store:
    """Reads need no lock, since every file appears whole or not at all."""

    def __init__(self, folder: Path):
        self.folder = folder
        # A superseded plan shares the records of the folder that it was in.
        is_earlier = folder.resolve().parent.name == _EARLIER and formats.is_ours(folder.resolve().parents[1] / _PLAN)
        self._records = (folder.resolve().parents[1] if is_earlier else folder) / _RECORDS
        self.damaged: dict[str, Path] = {}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Claims the folder for one command. The system drops the claim if the process dies."""
        self._require_ours()
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.folder / _LOCK)
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise InputError(
                f"Another command is running a study in {self.folder}. Wait for it, or use another folder."
            ) from None
        try:
            for name in (_RECORDS, "checkpoints", "weights"):
                for leftover in self.folder.glob(f"{name}/*{PARTIAL_SUFFIX}"):
                    if _LEFTOVER.fullmatch(leftover.name):
                        leftover.unlink(missing_ok=True)
            yield
        finally:
            if _REMOVES_HELD_LOCK:
                (self.folder / _LOCK).unlink(missing_ok=True)
            lock.release()

    def _require_ours(self) -> None:
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"out must be a folder, but {self.folder} is a file.")
        plan, lock = self.folder / _PLAN, self.folder / _LOCK
        if formats.is_ours(plan):
            return
        if plan.is_file():
            with suppress(DamagedFileError):
                formats.read_json(plan)  # A later format says so, and a plan that was only laid out anew is ours.
                return
        # Our records vouch for a folder whose plan is lost or damaged past knowing.
        if any(map(formats.is_ours, self._records.glob("*.json"))):
            return
        foreign = [name for name in (_PLAN, _RECORDS, *_OUTPUTS) if os.path.lexists(self.folder / name)]
        foreign += [_LOCK] if lock.exists() and lock.stat().st_size else []
        if foreign:
            raise InputError(
                f"{self.folder} isn't a study's folder, and a study would overwrite its {foreign[0]}. "
                "Give another folder as out."
            )

    def read_plan(self) -> Plan:
        if not (self.folder / _PLAN).is_file():
            raise InputError(f"{self.folder} holds no study: it has no {_PLAN}.")
        return Plan(**formats.read_json(self.folder / _PLAN)[1])

    def write_plan(self, plan: Plan) -> None:
        formats.write_json(self.folder / _PLAN, vars(plan))

    @cached_property
    def _previous_plan(self) -> Plan | None:
        """What the folder held before this command, until that is set aside."""
        try:
            return self.read_plan() if (self.folder / _PLAN).exists() else None
        except DamagedFileError:
            return None

    def set_aside_if_superseded(self, plan: Plan) -> Path | None:
        """Moves the previous command's plan and report to `earlier/N` if `plan` would drop any of its finished runs.

        Call it before each `write_plan`: a plan that grows may part from the previous one at any step.
        """
        old = self._previous_plan
        if old is None or not self._supersedes(plan, old):
            return None
        numbers = [int(path.name) for path in self.folder.glob(f"{_EARLIER}/*") if path.name.isdecimal()]
        aside = self.folder / _EARLIER / str(max(numbers, default=0) + 1)
        Store(aside).write_plan(old)
        for name in _OUTPUTS:
            if (self.folder / name).exists():
                (self.folder / name).rename(aside / name)
        self._previous_plan = None
        return aside

    def _supersedes(self, new: Plan, old: Plan) -> bool:
        if old.kind != new.kind or not set(old.details.get("items", ())) <= set(new.details.get("items", ())):
            return True
        old_keys, new_keys = ({row["key"] for row in each.rows} for each in (old, new))
        # Searches plan their runs as they go, so while one retraces the old plan, the rest of that only seems dropped.
        may_grow = old.command == new.command or not new.scored_rows
        if may_grow and new_keys <= old_keys:
            return False
        return any(self._record_path(key).exists() for key in old_keys - new_keys)

    def read_result(self, key: str) -> RunResult | None:
        """None if the run has no record, or a damaged one, which `damaged` then names."""
        try:
            return formats.read_record(self._record_path(key))
        except FileNotFoundError:
            return None
        except DamagedFileError as error:
            self.damaged[key] = error.path
            return None

    def write_result(self, row: dict[str, Any], result: RunResult) -> None:
        formats.write_record(self._record_path(row["key"]), row, result)
        self.damaged.pop(row["key"], None)
        if result.status != "error":
            self.checkpoint_path(row["key"]).unlink(missing_ok=True)

    def checkpoint_path(self, key: str) -> Path:
        return self.folder.absolute() / "checkpoints" / f"{key}.npz"

    def weights_path(self, key: str) -> Path:
        return self.folder / "weights" / f"{key}.npz"

    def _record_path(self, key: str) -> Path:
        if not re.fullmatch(_KEY, key):
            raise InputError(f"{self.folder / _PLAN} holds a key that isn't a hash: {key!r}")
        return self._records / f"{key}.json"
