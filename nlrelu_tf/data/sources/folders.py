"""Folders of images, with a subfolder per class."""

from pathlib import Path

import numpy as np

from nlrelu_tf.data.assembly import Sizes, assemble
from nlrelu_tf.data.cache import CacheFolder
from nlrelu_tf.data.dataset import Dataset, require_seen
from nlrelu_tf.data.sources.folder_tree import read_tree
from nlrelu_tf.data.sources.images import decode_images
from nlrelu_tf.data.stored import file_stamp, load_once
from nlrelu_tf.data.targets import Targets


def load_folder(root: Path, image_size: tuple[int, int] | None = None) -> Dataset:
    """Reads the images at `image_size`, or else at their commonest size."""
    root = root.resolve()
    layout, notes = read_tree(root)
    numbers = {name: number for number, name in enumerate(sorted({name for name, _ in layout["training"]}))}
    paths, labels, sizes = [], [], {}
    for split, classes in layout.items():
        require_seen(split, [name for name, _ in classes if name not in numbers])
        listing = [(path, numbers[name]) for name, folder in classes for path in folder.all_images()]
        paths += [path for path, _ in listing]
        labels += [number for _, number in listing]
        sizes[split] = len(listing)

    def decode(folder: CacheFolder) -> Dataset:
        images, image_notes = decode_images(paths, image_size, str(root), folder)
        dataset = assemble(root.name, images, Targets(np.array(labels, np.int32), tuple(numbers)), Sizes(**sizes))
        return dataset.with_same_inputs(notes=(*image_notes, *dataset.notes))

    dataset = load_once((str(root), image_size), [sizes, labels, *map(file_stamp, paths)], decode)
    return dataset.with_same_inputs(notes=(*notes, *dataset.notes))
