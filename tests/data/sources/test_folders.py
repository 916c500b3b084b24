import struct
import subprocess
import unicodedata
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nlrelu_tf as nl

CLASSES = ("café", "train", "zebra")
GREY = np.random.default_rng(0).integers(0, 256, (3, 6, 8, 10), "uint8")


def make(root, save=lambda image, path, number: image.save(f"{path}.png"), rename=str, shift=0):
    for name, images in zip(CLASSES, GREY + shift, strict=True):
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
    for shift, split in enumerate(("Train", "test", "val")):
        make(f"data/{split}", shift=shift)
    dataset = nl.load_dataset("data")
    assert (len(dataset.y), dataset.validation_size, len(dataset.y_test)) == (36, 18, 18)
    np.testing.assert_array_equal(dataset.x_test[..., 0], (GREY + 1).reshape(18, 8, 10))


def test_errors_name_the_file_or_class():
    make("data/train")
    make("data/test", rename=lambda name: name.replace("zebra", "yak"))
    with pytest.raises(ValueError, match=r"never seen in training: \['yak'\]"):
        nl.load_dataset("data")
    with pytest.raises(ValueError, match=r"too large for the disk.*NLRELU_CACHE"):
        nl.load_dataset("data/train", image_size=10**7)
    broken = Path("data/train/zebra/é3.png")
    broken.write_bytes(broken.read_bytes()[:60])
    with pytest.raises(ValueError, match=r"é3.png can't be read"):
        nl.load_dataset("data/train")
    with pytest.raises(ValueError, match="no images in subfolders"):
        nl.load_dataset("data/test/yak")


def plant(*folders):
    """Four images in each folder, all different, whose first pixel is the folder's place."""
    generator = np.random.default_rng(0)
    for place, folder in enumerate(folders):
        Path("data", folder).mkdir(parents=True, exist_ok=True)
        for number in range(4):
            pixels = generator.integers(0, 256, (4, 4), "uint8")
            pixels[0, 0] = place
            Image.fromarray(pixels).save(Path("data", folder, f"{number}.png"))
    return "data"


def pets(*splits):
    return [f"{split}/{pet}" for split in splits for pet in ("cat", "dog")]


@pytest.mark.parametrize(
    ("folders", "validation", "test", "note"),
    [
        (pets("training_set", "test_set"), set(), {2, 3}, "test as in test_set/cat/"),
        ([*pets("seg_train/seg_train", "seg_test/seg_test"), "seg_pred/seg_pred"], set(), {2, 3}, "seg_pred/ (4)"),
        (pets("TrainData", "val2017", "test1"), {2, 3}, {4, 5}, "validation as in val2017/cat/"),
        (pets("train", "dev"), {2, 3}, {0, 1}, "validation as in dev/cat/"),
        (pets("train", "eval"), set(), {2, 3}, "test as in eval/cat/"),
        (pets("train", "eval", "test"), {2, 3}, {4, 5}, "validation as in eval/cat/"),
        ([*pets("train", "val"), "test"], {2, 3}, {0, 1}, "left out: test/ (4, unlabelled)"),
        ([*pets("train", "val"), "test/unknown"], {2, 3}, {0, 1}, "left out: test/ (4, unlabelled)"),
        ([*pets("train"), "test/dog"], set(), {2}, "test as in test/dog/"),
        (pets("train", "test", "train_old"), set(), {2, 3}, "left out: train_old/ (8)"),
        ([*pets("train", "test"), "train"], set(), {2, 3}, "left out: train/ (4 outside any class)"),
        (["cat/train", "dog/train", "cat/test", "dog/test"], set(), {2, 3}, "test as in cat/test/"),
        (["cat/images", "dog/images"], set(), {0, 1}, "merged: cat/, dog/"),
    ],
)
def test_the_shape_of_the_tree_gives_splits_and_classes(folders, validation, test, note):
    dataset = nl.load_dataset(plant(*folders))
    assert dataset.classes == ("cat", "dog") and dataset.describe().startswith("2 classes: cat (")
    assert set(dataset.x[dataset.size - dataset.validation_size :, 0, 0, 0]) == validation
    assert set(dataset.x_test[:, 0, 0, 0]) == test
    for x, y in ((dataset.x, dataset.y), (dataset.x_test, dataset.y_test)):
        assert all(dataset.classes[label] in folders[place] for place, label in zip(x[:, 0, 0, 0], y, strict=True))
    assert note in " ".join(dataset.notes)


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        (pets("2019", "2020"), "2019, 2020 hold the same subfolders, cat, dog"),
        (pets("train/a", "train/b", "test/a", "test/b"), "hold the same subfolders"),
        (pets("test", "val"), "no train folder"),
        (pets("train_a", "train_b", "test"), "several folders to train on"),
        (["train", "test"], "train has no subfolders"),
        (["car", "plane", "train/steam", "train/tram"], "may be the training split, or a class"),
    ],
)
def test_trees_that_can_be_read_two_ways_or_none(folders, cause):
    with pytest.raises(ValueError, match=cause):
        nl.load_dataset(plant(*folders))


def test_classes_may_have_words_of_splits_in_their_names():
    folders = ("car", "freight_train/a", "test_tube")
    assert nl.load_dataset(plant(*folders)).classes == ("car", "freight_train", "test_tube")


def test_links_are_followed_but_not_in_circles_and_nothing_is_skipped_silently():
    plant("set/cat", "set/dog", "elsewhere")
    with suppress(OSError):
        Path("data/set/dog/more").symlink_to(Path("data/elsewhere").resolve(), target_is_directory=True)
        Path("data/set/cat/up").symlink_to(Path("data").resolve(), target_is_directory=True)
    if not Path("data/set/dog/more").is_symlink():
        pytest.skip("This system makes no links")
    Path("data/set/bird").mkdir()
    Path("data/set/cat/scan.dcm").touch()
    frames = [Image.new("L", (4, 4), shade) for shade in (9, 99)]
    frames[0].save("data/set/cat/stack.tif", save_all=True, append_images=frames[1:])
    dataset = nl.load_dataset("data/set")
    assert dataset.describe() == "2 classes: cat (5), dog (8)."
    for note in ("no images: bird/", "skipped: cat/scan.dcm", "merged: dog/", "1 of 13 images have several frames"):
        assert note in " ".join(dataset.notes)


def save_deep_colour(pixels, path):
    """Pillow can't write 16-bit colour, or grey with transparency."""

    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 16, {2: 4, 3: 2}[pixels.shape[2]], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b""))


@pytest.mark.parametrize(
    ("dtype", "suffix", "channels", "black", "white", "kept"),
    [("float32", "tif", 1, 0, 1, "float32"), ("uint16", "png", 1, 0, 255, "uint8"),
     ("uint16", "png", 1, 0, 4095, "float32"), ("int32", "tif", 1, -1000, 3000, "float32"),
     ("uint16", "png", 3, 0, 255, "uint8"), ("uint16", "png", 3, 0, 4095, "float32")],
)  # fmt: skip
def test_deep_images_keep_their_levels_on_one_scale(dtype, suffix, channels, black, white, kept):
    # The first class is dark, and must stay so.
    shades = np.random.default_rng(0).random((12, 5, 6, channels)) * np.tile([0.1, 0.1, 1], 4)[:, None, None, None]
    shades[2, 0, :2] = [[0], [1]]
    values = (black + shades * (white - black)).astype(dtype)
    order = np.argsort([f"{number < 8}{number % 2}{number:02}" for number in range(12)])
    for number, pixels in enumerate(values):
        path = Path("data", "train" if number < 8 else "test", "ab"[number % 2], f"{number:02}.{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        save_deep_colour(pixels, path) if channels == 3 else Image.fromarray(pixels[..., 0]).save(path)
    dataset = nl.load_dataset("data")
    found = np.concatenate([dataset.x_test, dataset.x]) / (255 if kept == "uint8" else 1)
    np.testing.assert_allclose(found, (values[order] - black) / (white - black), atol=1e-6)
    assert dataset.x.dtype == kept and f"{black} to {white} become" in " ".join(dataset.notes)
    assert nl.load_dataset("data", image_size=3).x.mean() == pytest.approx(dataset.x.mean(), rel=0.1)


def test_a_deep_image_that_would_lose_its_levels_is_refused():
    save_deep_colour(np.full((4, 4, 2), 200), Path(plant("cat", "dog"), "cat/deep.png"))
    with pytest.raises(ValueError, match=r"deep.png.*would lose levels"):
        nl.load_dataset("data")


def test_the_jpeg_copy_of_cifar10(real_data):
    subprocess.run(["tar", "xf", real_data / "cifar10-jpeg.tar.xz", "cifar10-jpeg/test"], check=True)
    dataset = nl.load_dataset("cifar10-jpeg/test")
    assert (dataset.x.shape, dataset.classes[3], set(np.bincount(dataset.y_test))) == ((8000, 32, 32, 3), "cat", {200})
