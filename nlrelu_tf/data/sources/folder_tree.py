"""Tells from the shape of a tree of folders which of them are splits, and which are classes."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from nlrelu_tf.errors import InputError

# HEIC needs a Pillow plug-in. It is listed so that it gives an error, and isn't skipped as a stray file.
_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".avif", ".ppm", ".pgm", ".heic", ".heif"),
)
_ROLES = {
    "training": "train|training",
    "test": "test|testing",
    "validation": "val|valid|validate|validation|dev",
    "either": "eval|evaluation|holdout",
}
_OWN_FOLDER = "Put each class's images in a folder of its own."
_LISTED = 5


@dataclass(eq=False)
class Folder:
    """`children` are the subfolders that hold images, at any depth; `empty` are the others."""

    path: Path
    images: list[str] = field(default_factory=list)
    other_files: list[str] = field(default_factory=list)
    children: list["Folder"] = field(default_factory=list)
    empty: list["Folder"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return _clean(self.path.name)

    @property
    def child_names(self) -> set[str]:
        return {child.name for child in self.children}

    def walk(self) -> Iterator["Folder"]:
        yield self
        for child in (*self.children, *self.empty):
            yield from child.walk()

    def all_images(self) -> list[str]:
        paths = [path for folder in self.walk() for path in folder.images]
        return sorted(paths, key=lambda path: (_clean(path).lower(), path))


# For each split that there is, each class's name and folder.
Layout = dict[str, list[tuple[str, Folder]]]


def read_tree(root: Path) -> tuple[Layout, list[str]]:
    """The layout, and notes on all that it leaves out or merges."""
    tree = _scan(root, ())
    layout = _find_layout(_unwrap(tree))
    return layout, _describe(tree, layout)


def _clean(name: str) -> str:
    # macOS stores "é" as two characters, and other systems as one.
    return unicodedata.normalize("NFC", name)


def _scan(path: Path, parents: tuple[Path, ...]) -> Folder:
    folder, real = Folder(path), path.resolve()
    # A link that leads back up would never end.
    if any(parent.is_relative_to(real) for parent in parents):
        return folder
    try:
        with os.scandir(path) as listing:
            entries = sorted(listing, key=lambda entry: _clean(entry.name))
        for entry in entries:
            if entry.name.startswith(".") or (entry.is_dir() and entry.name.startswith(("__", "@eaDir"))):
                continue
            if entry.is_dir():
                child = _scan(path / entry.name, (*parents, real))
                (folder.children if child.images or child.children else folder.empty).append(child)
            elif entry.name.lower().endswith(_EXTENSIONS):
                folder.images.append(entry.path)
            elif entry.name.lower() not in ("thumbs.db", "desktop.ini"):
                folder.other_files.append(entry.path)
    except OSError as error:
        raise InputError(f"{path} can't be listed: {error}") from error
    return folder


def _unwrap(folder: Folder, classes: set[str] | None = None) -> Folder:
    """Goes down through lone folders, as unpacking an archive leaves them."""
    while len(folder.children) == 1 and folder.children[0].children and folder.children[0].name not in (classes or ()):
        folder = folder.children[0]
    return folder


def _role(folder: Folder) -> str | None:
    """The split that a name such as seg_train, TestSet or val2017 suggests."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", folder.name).lower()
    matches = (role for role, names in _ROLES.items() if re.search(rf"(?<![a-z])({names})(set|data)?(?![a-z])", words))
    return next(matches, None)


def _is_plainly_named(folder: Folder) -> bool:
    return any(re.fullmatch(names, folder.name.lower()) for names in _ROLES.values())


def _find_layout(folder: Folder) -> Layout:
    if not folder.children:
        raise InputError(f"{folder.path} has no images in subfolders. {_OWN_FOLDER}")
    if training := _find_training_folder(folder):
        return _splits_of_classes(folder, training)
    plain = {_role(child): child for child in folder.children if _is_plainly_named(child)}
    # Otherwise a folder named "train" that holds images directly is a class, as in car/, plane/, train/.
    roles = set(map(_role, folder.children))
    if "training" in roles and len(roles) > 1 and (None not in roles or ("training" in plain and len(plain) > 1)):
        training = next(child for child in folder.children if _role(child) == "training")
        raise InputError(f"{training.path} has no subfolders. {_OWN_FOLDER}")
    if any(child.children for child in plain.values()):
        raise InputError(f"{folder.path} has a test or validation folder but no train folder.")
    inner_roles = [set(map(_role, child.children)) for child in folder.children]
    if all("training" in inner and None not in inner for inner in inner_roles):
        return _classes_of_splits(folder)
    return {"training": _classes(folder)}


def _find_training_folder(folder: Folder) -> Folder | None:
    candidates = [child for child in folder.children if _role(child) == "training" and child.children]
    candidates = [child for child in candidates if _is_plainly_named(child)] or candidates
    if not candidates:
        return None
    training, classes = candidates[0], _unwrap(candidates[0]).child_names
    others = [child for child in folder.children if child is not training]

    def is_a_split(other: Folder) -> bool:
        # A word in a name, as in freight_train and test_tube, isn't enough without the shape.
        is_named = _role(other) not in (None, "training") and (len(classes) > 1 or _is_plainly_named(training))
        return is_named or bool(_unwrap(other).child_names & classes)

    if any(map(is_a_split, others)):
        if len(candidates) > 1:
            raise InputError(f"{folder.path} has several folders to train on: {_names(candidates)}. Name one train.")
        return training
    if _is_plainly_named(training) and len(others) > 1:
        raise InputError(
            f"{training.path} may be the training split, or a class beside {_names(others)}. For the first, give that "
            "folder as the data set. For the second, rename it."
        )
    return training if _is_plainly_named(training) else None


def _assign_splits(folders: list[Folder]) -> dict[str, Folder]:
    """A folder for each split. A plain name wins, and eval/ is the test split unless there is one."""
    found: dict[str | None, Folder] = {}
    for folder in sorted(folders, key=lambda folder: not _is_plainly_named(folder)):
        found.setdefault(_role(folder), folder)
    if "either" in found:
        found.setdefault("validation" if "test" in found else "test", found["either"])
    return {split: found[split] for split in ("training", "validation", "test") if split in found}


def _splits_of_classes(folder: Folder, training: Folder) -> Layout:
    classes = _unwrap(training).child_names

    def is_labelled(child: Folder) -> bool:
        # Tools that insist on a class folder have people put unlabelled images in one, as in test/unknown/.
        names = _unwrap(child, classes).child_names
        return len(names) > 1 or bool(names & classes)

    others = [child for child in folder.children if _role(child) != "training" and is_labelled(child)]
    return {split: _classes(_unwrap(child, classes)) for split, child in _assign_splits([training, *others]).items()}


def _classes_of_splits(folder: Folder) -> Layout:
    """Reads <class>/{train,test}/."""
    layout: Layout = {"training": [], "validation": [], "test": []}
    for child in folder.children:
        for split, inner in _assign_splits(child.children).items():
            layout[split].append((child.name, inner))
    return {split: classes for split, classes in layout.items() if classes}


def _classes(folder: Folder) -> list[tuple[str, Folder]]:
    counts = Counter(name for child in folder.children for name in _unwrap(child).child_names)
    common = sorted(name for name, count in counts.items() if count > max(1, len(folder.children) / 2))
    if len(common) > 1:
        raise InputError(
            f"In {folder.path}, the folders {_names(folder.children)} hold the same subfolders, "
            f"{_listed(common)}, so it isn't clear which are the classes. If the outer ones are splits, name them "
            "train, val and test. If they are classes, move each one's images up into it."
        )
    return [(child.name, child) for child in folder.children]


def _names(folders: list[Folder]) -> str:
    return _listed([folder.name for folder in folders])


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_LISTED]) + (f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else "")


def _describe(tree: Folder, layout: Layout) -> list[str]:
    used = [folder for classes in layout.values() for _, folder in classes]
    inside = {inner for folder in used for inner in folder.walk()}

    def relative(path: str | Path) -> str:
        return _clean(Path(path).relative_to(tree.path).as_posix())

    def left_out(folder: Folder) -> Iterator[str]:
        if folder in inside:
            return
        if inside.isdisjoint(folder.walk()):
            unlabelled = ", unlabelled" if _role(folder) and len(_unwrap(folder).children) < 2 else ""
            yield f"{relative(folder.path)}/ ({len(folder.all_images()):,}{unlabelled})"
            return
        if folder.images:
            yield f"{relative(folder.path)}/ ({len(folder.images):,} outside any class)"
        for child in folder.children:
            yield from left_out(child)

    outside = [folder for folder in tree.walk() if folder not in inside and folder.children]
    kinds = {
        "The images in these folders are left out": list(left_out(tree)),
        "These folders hold no images": [f"{relative(empty.path)}/" for folder in outside for empty in folder.empty],
        "The subfolders of these classes are merged": [f"{relative(one.path)}/" for one in used if one.children],
        "These files aren't images, and are skipped": [
            relative(path) for folder in tree.walk() for path in folder.other_files
        ],
    }
    notes = [f"{kind}: {_listed(names)}." for kind, names in kinds.items() if names]
    places = [f"{split} as in {relative(classes[0][1].path)}/" for split, classes in layout.items()]
    return [f"The folders give the splits: {', '.join(places)}.", *notes] if len(layout) > 1 else notes
