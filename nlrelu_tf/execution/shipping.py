"""Pickles what a worker needs, with the user's own code by value."""

import io
import os
import sys
import sysconfig
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cloudpickle

# Every worker has imported these, wherever they are installed. cloudpickle sends `__main__` by value anyway.
_NEVER_SENT = {"__main__", "__mp_main__", "nlrelu_tf", "keras", "tensorflow"}
# cloudpickle has one list of modules for the whole process.
_REGISTRY_LOCK = threading.Lock()


def installed_packages() -> dict[str, list[tuple[str, int]]]:
    """Each folder on the import path that holds installed packages, with their names and times of installation."""
    found = {}
    for folder in map(os.path.abspath, sys.path):
        try:
            with os.scandir(folder) as entries:
                packages = [(each.name, each.stat().st_mtime_ns) for each in entries if each.name.endswith("dist-info")]
        except OSError:
            continue
        if packages or folder.endswith(("site-packages", "dist-packages")):
            found[folder] = sorted(packages)
    return found


def own_modules(among: Iterable[str] | None = None) -> set[str]:
    """The imported modules that belong to neither Python nor an installed package."""
    folders = [sysconfig.get_path("stdlib"), *installed_packages()]
    installed = tuple(os.path.normcase(folder + os.sep) for folder in folders)
    found = set()
    for name in list(sys.modules) if among is None else among:
        # `vars` doesn't wake a module that loads lazily.
        file = vars(module).get("__file__") if type(module := sys.modules.get(name)) is type(sys) else None
        is_known = name.partition(".")[0] in _NEVER_SENT or name.startswith("__autograph_generated")
        is_source = isinstance(file, str) and file.endswith(".py") and not is_known
        if is_source and not os.path.normcase(str(file)).startswith(installed):
            found.add(name)
    return found


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A WindowsPath can't be unpickled on Linux, nor a PosixPath on Windows.
        return (Path, (value.as_posix(),)) if isinstance(value, Path) else super().reducer_override(value)


def pack(value: Any, modules: Iterable[str] = ()) -> bytes:
    """Pickles `value`, with what it uses of `modules` as it is now: a worker may lack them, or find other files."""
    with _REGISTRY_LOCK:
        names = set(modules) & sys.modules.keys() - cloudpickle.list_registry_pickle_by_value()
        added = [sys.modules[name] for name in names if sys.modules[name].__name__ == name]
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        try:
            file = io.BytesIO()
            _Pickler(file).dump(value)
            return file.getvalue()
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)
