import subprocess
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nlrelu_tf as nl

CLASSES = ("café", "train", "zebra")
GREY = np.random.default_rng(0).integers(0, 256, (3, 6, 8, 10), "uint8")


def make(root, save=lambda image, path, number: image.save(f"{path}.png"), rename=str):
    for name, images in zip(CLASSES, GREY, strict=True):
        folder = Path(root, rename(name))
        folder.mkdir(parents=True)
        for number, pixels in enumerate(images):
            save(Image.fromarray(pixels), folder / rename(f"é{number}"), number)
    return Path(root)


def save_as_people_do(image, path, number):
    turned = Image.Exif()
    turned[0x0112] = 6
    [
        lambda: image.save(f"{path}.PNG"),
        lambda: image.convert("RGB").save(f"{path}.bmp"),
        lambda: image.convert("RGBA").save(f"{path}.png"),
        lambda: image.convert("P").save(f"{path}.png"),
        lambda: Image.fromarray(np.asarray(image).astype("uint16") * 257).save(f"{path}.png"),
        lambda: image.transpose(Image.Transpose.ROTATE_90).save(f"{path}.png", exif=turned),
    ][number]()


def test_a_messy_folder_gives_what_the_clean_one_does():
    clean = nl.load_dataset(make("clean"))
    root = make("unzipped/messy", save_as_people_do, lambda name: unicodedata.normalize("NFD", name))
    for stray in (
        ".DS_Store",
        "notes.txt",
        "zebra/Thumbs.db",
        "zebra/._é0.png",
        "__MACOSX/a.png",
        "zebra/.ipynb_checkpoints/a.png",
    ):
        (root / stray).parent.mkdir(exist_ok=True)
        (root / stray).write_text("not an image")
    messy = nl.load_dataset("unzipped")
    assert (messy.fingerprint, messy.classes, messy.input_shape) == (clean.fingerprint, CLASSES, (8, 10, 1))


def test_other_sizes_colour_and_transparency():
    root = make("mixed")
    Image.new("RGB", (40, 30), (255, 0, 0)).save(root / "zebra/red.png")
    Image.new("RGBA", (10, 8), (0, 0, 0, 0)).save(root / "zebra/clear.png")
    dataset = nl.load_dataset(root)
    images = np.concatenate([dataset.x, dataset.x_test])
    assert images.shape == (20, 8, 10, 3)
    assert [(images == colour).all(axis=(1, 2, 3)).sum() for colour in ((255, 0, 0), (255, 255, 255))] == [1, 1]
    assert "1 of 20 images were resized to 8×10." in dataset.notes
    assert nl.load_dataset(root, image_size=12).input_shape == (12, 12, 3)


def test_given_splits_are_used():
    for split in ("Train", "test", "val"):
        make(f"data/{split}")
    dataset = nl.load_dataset("data")
    assert (len(dataset.y), dataset.validation_size, len(dataset.y_test), dataset.notes) == (36, 18, 18, ())


def test_errors_name_the_file_or_class():
    make("data/train")
    make("data/test", rename=lambda name: name.replace("zebra", "yak"))
    with pytest.raises(ValueError, match=r"never seen in training: \['yak'\]"):
        nl.load_dataset("data")
    with pytest.raises(ValueError, match="too large for memory"):
        nl.load_dataset("data", image_size=100_000)
    broken = Path("data/train/zebra/é3.png")
    broken.write_bytes(broken.read_bytes()[:60])
    with pytest.raises(ValueError, match=r"é3.png can't be read"):
        nl.load_dataset("data")
    with pytest.raises(ValueError, match="no images in subfolders"):
        nl.load_dataset("data/test/yak")


def test_the_jpeg_copy_of_cifar10(real_data):
    subprocess.run(["tar", "xf", real_data / "cifar10-jpeg.tar.xz", "cifar10-jpeg/test"], check=True)
    dataset = nl.load_dataset("cifar10-jpeg/test")
    assert (dataset.x.shape, dataset.classes[3], set(np.bincount(dataset.y_test))) == ((8000, 32, 32, 3), "cat", {200})
