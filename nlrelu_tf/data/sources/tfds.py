"""Supervised image sets from tensorflow-datasets."""

import contextlib
import difflib
import hashlib
import io
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from threading import Thread
from typing import Any

import tensorflow as tf
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils
from tensorflow_datasets.image_classification.mnist import MNIST

from nlrelu_tf.data.cache import CacheFolder
from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.data.resizing import resize_images
from nlrelu_tf.data.sources.streams import decode_streams
from nlrelu_tf.data.stored import file_stamp, load_once
from nlrelu_tf.errors import InputError, fold_name

_CONNECT_SECONDS = 4
_MNIST_VALIDATION = 10_000
_SPLITS = {"train": "training", "validation": "validation", "test": "test"}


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
        files = sorted(Path(builder.data_dir).glob("*"))
        if not files:  # Remote or mock data, in which a change wouldn't show.
            return _decode(name, builder, image_size, CacheFolder())
        source = (name, builder.data_dir, image_size)
        return load_once(source, map(file_stamp, files), lambda folder: _decode(name, builder, image_size, folder))


def _decode(name: str, builder: Any, image_size: tuple[int, int] | None, folder: CacheFolder) -> Dataset:
    splits = list(builder.info.splits) or ["train", "test"]  # Mock data doesn't list its splits.
    if "train" not in splits:
        raise InputError(f"{name} has no train split. It has: {', '.join(splits)}")
    streams, unused = {}, [split for split in splits if split not in _SPLITS]
    for split in filter(splits.__contains__, _SPLITS):
        stream = builder.as_dataset(split=split, as_supervised=True, read_config=tfds.ReadConfig(try_autocache=False))
        if next(iter(stream))[1] < 0:  # Some sets withhold their test labels.
            unused.append(split)
        else:
            streams[_SPLITS[split]] = (
                stream.map(lambda x, y: (resize_images(x, image_size), y)) if image_size else stream
            )
    dataset = decode_streams(name, streams, folder, is_published=True)
    changes: dict[str, Any] = {}
    if names := builder.info.features[builder.info.supervised_keys[1]].names:
        changes["classes"] = tuple(names[int(number)] for number in dataset.classes)
    if unused:
        changes["notes"] = (f"These splits are unlabelled or extra, and left out: {', '.join(unused)}.", *dataset.notes)
    if name == "mnist" and dataset.size > _MNIST_VALIDATION:
        changes["validation_size"] = _MNIST_VALIDATION
    # These labels are classes, however many or rare, and no quantities.
    return dataset.with_same_inputs(**changes, class_values=None)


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


def _prepare(name: str, builder: Any, archive_dir: Path | None) -> None:
    # The builder lists the archives of all its configs. Only its requests show which this one needs.
    known, generate = builder.url_infos or {}, builder._download_and_prepare
    needed: dict[str, Any] = {}

    def checked(download: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def check_then_download(urls: Any) -> Any:
            asked = [str(getattr(url, "url", url)) for url in tf.nest.flatten(urls)]
            needed.update({url: known.get(url) for url in asked})
            if archive_dir is not None:
                problems = [problem for url in asked if (problem := _check_archive(archive_dir, url, known.get(url)))]
            else:
                problems = [] if not asked or _answers(asked[0]) else ["the download site doesn't answer"]
            if problems:
                raise InputError("; ".join(problems))
            return download(urls)

        return check_then_download

    def generate_with_checks(dl_manager: Any, **options: Any) -> Any:
        dl_manager.download = checked(dl_manager.download)
        dl_manager.download_and_extract = checked(dl_manager.download_and_extract)
        return generate(dl_manager=dl_manager, **options)

    # tensorflow-datasets calls this only when it really needs the archives.
    builder._download_and_prepare = generate_with_checks
    config = tfds.download.DownloadConfig(manual_dir=archive_dir, try_download_gcs=False)
    try:
        # It prints banners, and progress bars that are worth seeing only for a download.
        with contextlib.redirect_stdout(io.StringIO()), contextlib.ExitStack() as stack:
            if archive_dir:
                stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
            builder.download_and_prepare(download_config=config)
    except Exception as error:
        raise InputError(_instructions(name, str(error)[:1000], builder, needed, archive_dir)) from error


def _check_archive(folder: Path, url: str, expected: Any) -> str | None:
    if not (expected and expected.filename):
        return f"tensorflow-datasets has no file name for {url}, so it can only download it"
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


def _instructions(name: str, cause: str, builder: Any, needed: dict[str, Any], archive_dir: Path | None) -> str:
    files = "".join(f"\n  {info.filename}  from {url}" for url, info in needed.items() if info and info.filename)
    if by_hand := builder.MANUAL_DOWNLOAD_INSTRUCTIONS:
        files += "\n  " + " ".join(by_hand.replace("manual_dir", "The folder").split())
        cause = cause if needed else f"its files must be downloaded by hand ({cause.splitlines()[0].split('. ')[0]})"
    place = archive_dir or "a folder, and name it with --archive-dir (archive_dir= in Python)"
    return f"Can't load {name}: {cause}." + (
        f"\nPut these files, still compressed, in {place}:{files}" if files else ""
    )
