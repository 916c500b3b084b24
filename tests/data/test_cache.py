import mmap
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import nlrelu_tf as nl
from nlrelu_tf.data import read_ahead, storage
from nlrelu_tf.data.sources import folders

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 6, 6, 3), "uint8")


@pytest.fixture(autouse=True)
def decodings(monkeypatch):
    """Makes the folder data/, and lists each time that it is decoded."""
    for number, pixels in enumerate(PIXELS):
        Path("data", "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"data/{'ab'[number % 2]}/{number}.bmp")
    calls, decode = [], folders.decode_images
    monkeypatch.setattr(folders, "decode_images", lambda *given: calls.append(given[0]) or decode(*given))
    return calls


def entries(cache):
    return [path for path in cache.iterdir() if path.is_dir()]


def test_a_second_load_decodes_nothing_and_workers_map_the_same_file(decodings, tmp_path):
    first, second = nl.load_dataset("data"), nl.load_dataset(tmp_path / "data")
    assert len(decodings) == 1
    assert (second.fingerprint, second.notes, second.classes) == (first.fingerprint, first.notes, ("a", "b"))
    assert second.resident_bytes == 0 and not second.x.flags.writeable
    received = pickle.loads(pickle.dumps(second.shared("shared")))
    assert storage.Location.of(received.x_test) == storage.Location.of(first.x_test)
    assert not any(Path("shared").iterdir())
    assert pickle.loads(pickle.dumps(second)).resident_bytes == second.nbytes


def test_a_changed_file_is_noticed_and_the_old_version_goes_once_it_is_unused(cache):
    first, path = nl.load_dataset("data"), Path("data/a/0.bmp")
    Image.fromarray(~PIXELS[0]).save(path)
    os.utime(path, (1, 1))
    second = nl.load_dataset("data")
    assert any((image == ~PIXELS[0]).all() for image in [*second.x, *second.x_test])
    assert len(entries(cache)) == 2
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(first.shared("shared"))).x, first.x)
    del first
    path.rename("data/b/0.bmp")
    assert nl.load_dataset("data").describe() == "2 classes: a (5), b (7)."
    del second
    nl.load_dataset("data")
    assert len(entries(cache)) == 1


@pytest.mark.parametrize("pattern", ["manifest.json", "*.bin"])
def test_a_damaged_entry_is_decoded_again(cache, decodings, pattern):
    expected = np.array(nl.load_dataset("data").x)
    for path in entries(cache)[0].glob(pattern):
        path.write_bytes(path.read_bytes()[:5])
    np.testing.assert_array_equal(nl.load_dataset("data").x, expected)
    assert len(decodings) == 2


def test_entries_go_after_a_month_unused_and_other_files_stay(cache):
    nl.load_dataset("data")
    os.utime(entries(cache)[0] / "manifest.json", (1, 1))
    (cache / "mine").mkdir()
    nl.load_dataset("data", image_size=4)
    assert len(entries(cache)) == 2 and (cache / "mine").exists()


def test_a_killed_process_and_two_at_once(cache):
    script = """
import os, sys, time
from nlrelu_tf.data.sources import folders, load_dataset
decode = folders.decode_images
def slowly(*given):
    result = decode(*given)
    print("decoded", flush=True)
    time.sleep(0.3) if sys.argv[1] == "live" else os._exit(9)
    return result
folders.decode_images = slowly
print(load_dataset("split").fingerprint)
"""
    shutil.copytree("data", "split/train")
    Path("split/test/a").mkdir(parents=True)
    Image.fromarray(~PIXELS[0]).save("split/test/a/0.png")

    def start(fate):
        return subprocess.Popen([sys.executable, "-c", script, fate], stdout=subprocess.PIPE, text=True)

    assert start("die").communicate()[0] == "decoded\n"
    (left,) = entries(cache)[0].glob("*.bin")
    lines = [line for process in [start("live"), start("live")] for line in process.communicate()[0].split()]
    assert sorted(lines) == sorted(["decoded", *[nl.load_dataset("split").fingerprint] * 2])
    assert not left.exists()


def test_too_little_disk_is_refused_before_decoding(cache, monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=storage._SPARE_BYTES + 1000))
    with pytest.raises(ValueError, match=r"at 6×6 is too large for the disk.*NLRELU_CACHE"):
        nl.load_dataset("data")
    assert not list(cache.rglob("*.bin"))


def test_a_cache_that_cannot_be_written(monkeypatch):
    monkeypatch.setenv("NLRELU_CACHE", "data/a/0.bmp")
    with pytest.raises(ValueError, match=r"can't be written.*NLRELU_CACHE"):
        nl.load_dataset("data")


def test_arrays_beyond_memory_go_to_a_file_that_goes_with_them(cache, monkeypatch):
    labels = np.arange(12) % 2
    expected = nl.Dataset.from_arrays(PIXELS, labels)
    monkeypatch.setattr(storage, "total_memory", lambda: PIXELS.nbytes)
    monkeypatch.setattr(storage, "PIECE_BYTES", 300)
    dataset = nl.Dataset.from_arrays(PIXELS, labels)
    assert (dataset.fingerprint, dataset.resident_bytes) == (expected.fingerprint, 12 * 4)
    np.testing.assert_array_equal(dataset.x, expected.x)
    del dataset
    assert not entries(cache)


@given(st.permutations(range(9)))
def test_reordering_in_place(order):
    array = np.arange(9 * 1024).reshape(9, -1)
    expected = array[order]
    storage.reorder(array, np.array(order))
    np.testing.assert_array_equal(array, expected)


@pytest.mark.skipif(not hasattr(mmap, "MADV_WILLNEED"), reason="The system can't be asked")
def test_reading_ahead_asks_for_the_pages_of_the_examples(monkeypatch):
    x = np.random.default_rng(0).integers(0, 256, (40, 3000), "uint8")
    mapped = storage.in_file(x, Path.cwd())[7:]
    assert not read_ahead.ReadAhead(mapped)._maps
    monkeypatch.setattr(read_ahead, "total_memory", lambda: x.nbytes)
    reader, asked = read_ahead.ReadAhead({"x": mapped, "y": x}), []
    reader._ask(np.arange(33))
    ((mapping, *place),) = reader._maps
    reader._maps = [
        (SimpleNamespace(madvise=lambda _, start, size: asked.append(mapping[start : start + size])), *place)
    ]
    reader(np.array([[30, 2]]))
    reader._thread.shutdown()
    assert [pages[-3000:] for pages in asked] == [x[37].tobytes(), x[9].tobytes()]
