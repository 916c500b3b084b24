"""Supervised image sets from tensorflow-datasets."""

import contextlib
import difflib
import hashlib
import io
import urllib.error
import urllib.request
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from threading import Thread
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils
from tensorflow_datasets.image_classification.mnist import MNIST

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.data.resizing import resize_images
from nlrelu_tf.data.sources.streams import read_stream
from nlrelu_tf.errors import InputError, fold_name

_CONNECT_SECONDS = 4
_MNIST_VALIDATION = 10_000


class MnistInOrder(MNIST):
    """MNIST in its files' order, whose last 10,000 training images are the usual validation set."""

    url_infos = MNIST.url_infos

    def _info(self) -> tfds.core.DatasetInfo:
        info = super()._info()
        return tfds.core.DatasetInfo(
            builder=self, features=info.features, supervised_keys=info.supervised_keys, disable_shuffling=True
        )


def load_named(name: str, archive_dir: Path | None, image_size: tuple[int, int] | None) -> Dataset:
    with _without_cloud_storage():
        name, builder = _find_builder(name)
        _require_image_classification(name, builder.info, image_size)
        if not builder.is_prepared():
            _prepare(name, builder, archive_dir)
        splits = list(builder.info.splits) or ["train", "test"]  # Mock data doesn't list its splits.
        if "train" not in splits:
            raise InputError(f"{name} has no train split. It has: {', '.join(splits)}")
        arrays: dict[str, Any] = {}
        for split, suffix in (("train", ""), ("test", "_test"), ("validation", "_val")):
            if split in splits:
                x, y = _read_split(builder, split, image_size)
                if y.min() >= 0:  # Some sets withhold their test labels.
                    arrays |= {f"x{suffix}": x, f"y{suffix}": y}
    dataset = Dataset.from_arrays(**arrays, name=name)
    names = builder.info.features[builder.info.supervised_keys[1]].names
    if names:
        dataset = replace(dataset, classes=tuple(names[int(number)] for number in dataset.classes))
    is_whole_mnist = name == "mnist" and len(dataset.y) > _MNIST_VALIDATION
    return replace(dataset, validation_size=_MNIST_VALIDATION) if is_whole_mnist else dataset


@contextlib.contextmanager
def _without_cloud_storage() -> Iterator[None]:
    # Making a builder asks Google Cloud Storage for metadata, which hangs without a network.
    before = gcs_utils._is_gcs_disabled
    gcs_utils._is_gcs_disabled = True
    try:
        yield
    finally:
        gcs_utils._is_gcs_disabled = before


def _find_builder(written: str) -> tuple[str, Any]:
    base, slash, config = written.partition("/")
    if fold_name(written) == "mnist":
        return "mnist", MnistInOrder()
    known = {fold_name(name): name for name in tfds.list_builders(with_community_datasets=False)}
    if fold_name(base) not in known:
        close = difflib.get_close_matches(base.lower(), ["digits", *known.values()], n=3)
        hint = f" Did you mean {' or '.join(close)}?" if close else ""
        raise InputError(f"{written!r} is not a file, a folder, or a data set that tensorflow-datasets knows.{hint}")
    name = known[fold_name(base)] + slash + config
    try:
        return name, tfds.builder(name)
    except (ValueError, ImportError) as error:
        raise InputError(f"tensorflow-datasets can't open {name}: {error}") from error


def _require_image_classification(name: str, info: Any, image_size: tuple[int, int] | None) -> None:
    keys = info.supervised_keys or ()
    kinds = [info.features[key] for key in keys if isinstance(key, str)]
    if (
        len(kinds) != 2
        or not isinstance(kinds[0], tfds.features.Image)
        or not isinstance(kinds[1], tfds.features.ClassLabel)
    ):
        raise InputError(f"{name} is not an image classification data set.")
    if None in kinds[0].shape[:2] and image_size is None:
        raise InputError(f"The images of {name} differ in size. Give an image_size (--image-size).")


def _read_split(builder: Any, split: str, image_size: tuple[int, int] | None) -> tuple[np.ndarray, np.ndarray]:
    stream = builder.as_dataset(split=split, as_supervised=True, read_config=tfds.ReadConfig(try_autocache=False))
    if image_size:
        stream = stream.map(lambda x, y: (resize_images(x, image_size), y))
    return read_stream(stream)


def _prepare(name: str, builder: Any, archive_dir: Path | None) -> None:
    archives, generate = builder.url_infos or {}, builder._download_and_prepare

    def check_then_generate(*arguments: Any, **options: Any) -> Any:
        if archive_dir is not None:
            problems = [problem for info in archives.values() if (problem := _check_archive(archive_dir, info))]
        else:
            problems = [] if not archives or _answers(next(iter(archives))) else ["the download site doesn't answer"]
        if problems:
            raise InputError("; ".join(problems))
        return generate(*arguments, **options)

    # tensorflow-datasets calls this only when it really needs the archives.
    builder._download_and_prepare = check_then_generate
    config = tfds.download.DownloadConfig(manual_dir=archive_dir, try_download_gcs=False)
    try:
        # It prints banners, and progress bars that are worth seeing only for a download.
        with contextlib.redirect_stdout(io.StringIO()), contextlib.ExitStack() as stack:
            if archive_dir:
                stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
            builder.download_and_prepare(download_config=config)
    except Exception as error:
        raise InputError(_instructions(name, str(error)[:1000], archives, archive_dir)) from error


def _check_archive(folder: Path, expected: Any) -> str | None:
    path = folder / expected.filename
    if not path.is_file():
        return f"{path} is missing"
    with path.open("rb") as file:
        intact = hashlib.file_digest(file, "sha256").hexdigest() == expected.checksum
    return None if intact else f"{path} is damaged (its SHA-256 sum is wrong)"


def _answers(url: str) -> bool:
    """Asks once, since tensorflow-datasets retries for minutes. A thread bounds the name look-up too."""
    answer: Future[bool] = Future()

    def ask() -> None:
        try:
            urllib.request.urlopen(urllib.request.Request(url, method="HEAD"), timeout=_CONNECT_SECONDS).close()
            answer.set_result(True)
        except OSError as error:
            answer.set_result(isinstance(error, urllib.error.HTTPError))

    Thread(target=ask, daemon=True).start()
    try:
        return answer.result(_CONNECT_SECONDS)
    except TimeoutError:
        return False


def _instructions(name: str, cause: str, archives: dict[str, Any], archive_dir: Path | None) -> str:
    files = "".join(f"\n  {info.filename}  from {url}" for url, info in archives.items())
    place = archive_dir or "a folder, and name it with --archive-dir (archive_dir= in Python)"
    return f"Can't load {name}: {cause}.\nPut these files, still compressed, in {place}:{files}"
