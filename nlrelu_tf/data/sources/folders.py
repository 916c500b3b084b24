"""Folders of images, with a subfolder per class."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.data.memory import require_room
from nlrelu_tf.errors import InputError

# HEIC needs a Pillow plug-in. It is listed so that it gives an error, and isn't skipped as a stray file.
_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".avif", ".ppm", ".pgm", ".heic", ".heif"),
)
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
}
_SIZE_SAMPLE = 500
# Smaller images spend their time in Python, where threads only get in each other's way.
_THREADS_FROM_BYTES = 10_000

_Listing = list[tuple[str, str]]


def load_folder(root: Path, image_size: tuple[int, int] | None = None) -> Dataset:
    """Reads `root/<class>/...` or `root/{train,test,val}/<class>/...`, at `image_size` or the commonest size."""
    listings = {split: _list_images(folder) for split, folder in _find_splits(root).items()}
    paths = [path for listing in listings.values() for path, _ in listing]
    sample = paths[:: max(1, len(paths) // _SIZE_SAMPLE)]
    height, width = image_size or _commonest_size(sample)
    require_room(
        len(paths) * height * width * 3, f"{root} at {height}×{width}", "Give a smaller image_size (--image-size)."
    )
    images = np.empty((len(paths), height, width, 3), np.uint8)

    def read(index: int) -> bool:
        images[index], resized = _read_image(paths[index], (width, height))
        return resized

    if np.mean([os.path.getsize(path) for path in sample]) < _THREADS_FROM_BYTES:  # noqa: PTH202
        resized = sum(map(read, range(len(paths))))
    else:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            resized = sum(pool.map(read, range(len(paths))))
    if all((image[..., 1:] == image[..., :1]).all() for image in images):
        images = images[..., :1]

    arrays, start = {}, 0
    for split, listing in listings.items():
        suffix = "" if split == "train" else f"_{split}"
        arrays[f"x{suffix}"] = images[start : start + len(listing)]
        arrays[f"y{suffix}"] = np.array([label for _, label in listing])
        start += len(listing)
    dataset = Dataset.from_arrays(**arrays, name=root.resolve().name)
    notes = (f"{resized:,} of {len(paths):,} images were resized to {height}×{width}.",) if resized else ()
    return replace(dataset, notes=notes + dataset.notes)


def _clean(name: str) -> str:
    # macOS stores "é" as two characters, and other systems as one.
    return unicodedata.normalize("NFC", name)


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__", "@eaDir"))


def _subfolders(folder: Path) -> list[Path]:
    visible = (child for child in folder.iterdir() if child.is_dir() and not _is_hidden(child.name))
    return sorted(visible, key=lambda child: _clean(child.name))


def _find_splits(root: Path) -> dict[str, Path]:
    children = _subfolders(root)
    found = {_SPLIT_NAMES[child.name.lower()]: child for child in children if child.name.lower() in _SPLIT_NAMES}
    # A folder named "train" that holds images directly is a class, as in car/, plane/, train/.
    if "train" in found and _subfolders(found["train"]):
        return dict(sorted(found.items(), key=lambda item: item[0] != "train"))
    if found and len(found) == len(children) and "train" in found:
        raise InputError(f"{found['train']} has no subfolders. Put each class's images in a folder of its own.")
    if len(children) == 1 and _subfolders(children[0]):
        return _find_splits(children[0])
    if any(_subfolders(folder) for folder in found.values()):
        raise InputError(f"{root} has a test or validation folder but no train folder.")
    return {"train": root}


def _list_images(folder: Path) -> _Listing:
    listing: _Listing = []
    for class_folder in _subfolders(folder):
        paths = []
        for parent, folders, files in os.walk(class_folder):
            folders[:] = [name for name in folders if not _is_hidden(name)]
            paths += [
                f"{parent}{os.sep}{name}" for name in files if name.lower().endswith(_EXTENSIONS) and name[0] != "."
            ]
        paths.sort(key=lambda path: (_clean(path).lower(), path))
        listing += [(path, _clean(class_folder.name)) for path in paths]
    if not listing:
        raise InputError(f"{folder} has no images in subfolders. Put each class's images in a folder of its own.")
    return listing


@contextmanager
def _open_upright(path: str) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            if "exif" in image.info:
                ImageOps.exif_transpose(image, in_place=True)
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} can't be read as an image: {error}") from error


def _commonest_size(paths: list[str]) -> tuple[int, int]:
    sizes: Counter[tuple[int, int]] = Counter()
    for path in paths:
        with _open_upright(path) as image:
            sizes[image.height, image.width] += 1
    return min(sizes, key=lambda size: (-sizes[size], size))


def _read_image(path: str, size: tuple[int, int]) -> tuple[np.ndarray, bool]:
    with _open_upright(path) as image:
        if image.mode.startswith("I"):
            # Pillow's conversion clips 16-bit pixels where it should scale them.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        if image.mode != "RGB":
            image = image.convert("RGB")
        resize = image.size != size
        return np.asarray(image.resize(size, Image.Resampling.BILINEAR) if resize else image), resize
