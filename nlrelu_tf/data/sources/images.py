"""Decodes image files into one array, of the narrowest form that keeps all their colours and levels."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from nlrelu_tf.data.cache import CacheFolder
from nlrelu_tf.data.storage import PIECE_BYTES, collect
from nlrelu_tf.errors import InputError
from nlrelu_tf.machine import core_count

_SIZE_SAMPLE = 500
# Smaller images spend their time in Python, where threads only get in each other's way.
_THREADS_FROM_BYTES = 10_000
_MOST_THREADS = 16
_WHITE = 255
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")


@dataclass(frozen=True)
class _Levels:
    """The values of black and white in a set's deep images, and whether all that lie between fit in a byte."""

    black: float
    white: float
    fit_a_byte: bool


@dataclass(frozen=True)
class _Form:
    """`levels` has an entry for deep integers ("i") and one for floats ("f"), if the set has such images."""

    size: tuple[int, int]
    channels: int = 1
    levels: dict[str, _Levels] = field(default_factory=dict)

    @property
    def dtype(self) -> type:
        return np.uint8 if all(levels.fit_a_byte for levels in self.levels.values()) else np.float32


class _ColourFound(Exception):
    pass


class _DepthFound(Exception):
    pass


def decode_images(
    paths: list[str], size: tuple[int, int] | None, what: str, folder: CacheFolder
) -> tuple[np.ndarray, list[str]]:
    """The images at `size`, as (height, width), or else at their commonest, and notes on what was done to them."""
    sample = paths[:: max(1, len(paths) // _SIZE_SAMPLE)]
    sizes, file_sizes = zip(*map(_measure, sample), strict=True)
    counts = Counter(sizes)
    form = _Form(size or min(counts, key=lambda size: (-counts[size], size)))
    what = "{} at {}×{}".format(what, *form.size)
    is_light = max(np.mean(file_sizes), form.size[0] * form.size[1]) < _THREADS_FROM_BYTES
    with ThreadPoolExecutor(min(core_count(), _MOST_THREADS)) as pool:
        each: Callable[..., Iterator[Any]] = map if is_light else pool.map
        # Nearly always, the first image already shows that a set needs a wider form.
        while True:
            tally: Counter[str] = Counter()
            try:
                with closing(_decode(paths, form, each, tally)) as parts:
                    images = collect(parts, (len(paths), *form.size, form.channels), form.dtype, what, folder)
                return images, _describe(form, tally, len(paths))
            except _ColourFound:
                form = replace(form, channels=3)
            except _DepthFound:
                form = replace(form, levels=_find_levels(list(filter(None, each(_survey, paths)))))


def _decode(paths: list[str], form: _Form, each: Callable[..., Iterator[Any]], tally: Counter[str]) -> Any:
    from rich.console import Console
    from rich.progress import track

    at_once = max(_MOST_THREADS, PIECE_BYTES // (form.size[0] * form.size[1] * 3))
    starts, console = range(0, len(paths), at_once), Console(stderr=True)
    for start in track(starts, "Decoding images", console=console, transient=True, disable=not console.is_terminal):
        chunk = paths[start : start + at_once]
        images: np.ndarray = np.empty((len(chunk), *form.size, form.channels), form.dtype)
        for place, (pixels, events) in enumerate(each(lambda path: _read(path, form), chunk)):
            images[place] = pixels
            tally.update(events)
        yield images


def _describe(form: _Form, tally: Counter[str], count: int) -> list[str]:
    events = {"resized": "were resized to {}×{}".format(*form.size), "frames": "have several frames; the first is used"}
    notes = [f"{tally[event]:,} of {count:,} images {what}." for event, what in events.items() if tally[event]]
    for kind, levels in form.levels.items():
        notes.append(
            f"In {'floating-point' if kind == 'f' else '16- and 32-bit'} images, {levels.black:g} to {levels.white:g} "
            f"become 0 to {_WHITE if form.dtype is np.uint8 else 1}."
        )
    return notes


@contextmanager
def _open(path: str) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} can't be read as an image: {error}") from error


def _upright(image: Image.Image) -> Image.Image:
    if "exif" in image.info:
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _measure(path: str) -> tuple[tuple[int, int], int]:
    with _open(path) as image:
        return _upright(image).size[::-1], Path(path).stat().st_size


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _deep_pixels(image: Any, path: str) -> np.ndarray | None:
    """The values of an image that has over 8 bits a channel, as (height, width, channels). None for any other."""
    if image.mode.startswith(("I", "F")):
        return np.asarray(_upright(image))[..., None]
    raw_mode, tags = _raw_mode(image.tile[0]) if image.tile else "", getattr(image, "tag_v2", {})
    if not (re.search(";16[BLN]", raw_mode) or 16 in tags.get(ExifTags.Base.BitsPerSample, ())):
        return None
    if not (match := _DEEP_COLOUR.fullmatch(raw_mode)) or tags.get(ExifTags.Base.PlanarConfiguration, 1) != 1:
        raise ValueError("Pillow would lose levels of this kind of 16-bit image. Save it as plain grey or RGB")
    # Pillow reads only the high bytes of 16-bit colour. Told the other byte order, it reads the low ones.
    is_big_endian = match[2] == "B" or (match[2] == "N" and sys.byteorder == "big")
    swapped = match[1] + ("L" if is_big_endian else "B")
    again: Any = Image.open(path)
    with again:
        again.tile = [
            tile._replace(args=swapped if isinstance(tile.args, str) else (swapped, *tile.args[1:]))
            for tile in again.tile
        ]
        return np.asarray(_upright(image)).astype(np.uint16) << 8 | np.asarray(_upright(again))


def _kind(pixels: np.ndarray) -> str:
    return "f" if pixels.dtype.kind == "f" else "i"


def _survey(path: str) -> tuple[str, float, float, bool] | None:
    """A deep image's kind and range, and whether it is an 8-bit one that was stretched to 16."""
    with _open(path) as image:
        if (pixels := _deep_pixels(image, path)) is None:
            return None
        if not np.isfinite(pixels).all():
            raise ValueError("it holds NaN or infinity")
    pixels = pixels[..., :3]
    return _kind(pixels), float(pixels.min()), float(pixels.max()), not (pixels % 257).any()


def _find_levels(surveys: list[tuple[str, float, float, bool]]) -> dict[str, _Levels]:
    levels = {}
    for kind in sorted({survey[0] for survey in surveys}):
        _, lows, highs, stretched = zip(*(survey for survey in surveys if survey[0] == kind), strict=True)
        low, high = min(lows), max(highs)
        if low < 0:
            levels[kind] = _Levels(low, max(high, 0), False)
        elif kind == "f":
            white = next((white for white in (1, _WHITE) if white / 8 < high <= white), high or 1)
            levels[kind] = _Levels(0, white, False)
        elif all(stretched) and _WHITE < high < 2**16:
            levels[kind] = _Levels(0, 2**16 - 1, True)
        else:
            levels[kind] = _Levels(0, max(_WHITE, 2 ** int(high).bit_length() - 1), high <= _WHITE)
    return levels


def _read(path: str, form: _Form) -> tuple[np.ndarray, list[str]]:
    with _open(path) as image:
        # A phone's JPEG often holds a preview as a second frame.
        events = ["frames"] if image.format != "MPO" and getattr(image, "is_animated", False) else []
        deep = _deep_pixels(image, path)
        layers = [_flatten(_upright(image))] if deep is None else _rescale(deep, form)
        if layers[0].size[::-1] != form.size:
            layers = [layer.resize(form.size[::-1], Image.Resampling.BILINEAR) for layer in layers]
            events.append("resized")
        pixels = np.dstack([np.asarray(layer) for layer in layers])
    if pixels.shape[-1] > form.channels:
        if (pixels[..., 1:] != pixels[..., :1]).any():
            raise _ColourFound
        pixels = pixels[..., :1]
    return (pixels if pixels.dtype == form.dtype else pixels / _WHITE), events


def _flatten(image: Image.Image) -> Image.Image:
    """In grey or RGB, on white."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _rescale(pixels: np.ndarray, form: _Form) -> list[Image.Image]:
    """Each channel of a deep image, on its set's scale."""
    if (levels := form.levels.get(_kind(pixels))) is None:
        raise _DepthFound
    shades = (pixels[..., :3].astype(np.float64) - levels.black) / (levels.white - levels.black)
    if pixels.shape[-1] == 4:
        shades = 1 - (1 - shades) * (pixels[..., 3:] / (2**16 - 1))
    shades = np.rint(shades * _WHITE) if form.dtype is np.uint8 else shades
    return [Image.fromarray(channel.astype(form.dtype)) for channel in np.moveaxis(shades, -1, 0)]
