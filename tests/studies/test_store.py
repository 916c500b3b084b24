import json
import shutil
from dataclasses import replace
from pathlib import Path

import filelock
import numpy as np
import pytest

from nlrelu_tf.errors import InputError
from nlrelu_tf.studies import store as store_module
from nlrelu_tf.studies.plan import Plan
from nlrelu_tf.studies.store import Store
from nlrelu_tf.training.result import RunResult

FOLDER = Path("study")
HITS = (np.random.default_rng(0).random(10_000) < 0.9).astype("float32")
RESULT = RunResult("ok", {"test_auc": np.float32(0.5)}, {"step": [1, 2], "val_auc": [0.5, np.nan]}, {"test": HITS})


def plan_of(keys, command="same", role="scored"):
    return Plan("compare", "", command, rows=[{"key": key, "role": role} for key in keys])


def carry_out(*plans):
    """Takes a growing plan through the store as a command does, and returns the folders that were set aside."""
    store, aside = Store(FOLDER), []
    with store.locked():
        for plan in plans:
            aside.append(store.set_aside_if_superseded(plan))
            store.write_plan(plan)
            for row in plan.rows:
                store.write_result(row, RESULT)
        (FOLDER / "report.html").write_text(" ".join(row["key"] for row in plans[-1].rows))
    return list(filter(None, aside))


def contents():
    return {path: path.read_bytes() for path in FOLDER.rglob("*") if path.is_file()}


def test_a_result_comes_back_whole_and_its_hits_take_little_room():
    carry_out(plan_of("a"))
    result = Store(FOLDER).read_result("a")
    assert (result.values, result.curve) == ({"test_auc": 0.5}, {"step": [1, 2], "val_auc": [0.5, None]})
    assert (list(result.examples), "val" in result.examples) == (["test"], False)
    np.testing.assert_array_equal(result.examples["test"], HITS)
    assert (FOLDER / "records/a.npz").stat().st_size < 2500


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-1] + b"x")])
def test_damaged_examples_make_a_damaged_record(damage):
    carry_out(plan_of("a"))
    damage(FOLDER / "records/a.npz")
    store = Store(FOLDER)
    assert (store.read_result("a"), store.damaged) == (None, {"a": FOLDER / "records/a.npz"})


@pytest.mark.parametrize(
    "names",
    [
        ["study.json"],
        ["study.json", "runs.csv"],
        ["records/1.json", "runs.csv"],
        ["records/a.json.1.partial"],
        ["figures/a.png"],
        ["tensorboard/log"],
        [".lock"],
    ],
)
@pytest.mark.parametrize("text", ['{"format": 1, "patients": 30}', "not JSON"])
def test_someones_own_files_are_refused_and_left_alone(names, text):
    for name in names:
        (FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
        (FOLDER / name).write_text(text)
    before = contents()
    with pytest.raises(InputError, match="isn't a study's folder"):
        carry_out(plan_of("a"))
    assert contents() == before


def test_only_our_own_leftovers_are_cleared():
    carry_out(plan_of("a"))
    (FOLDER / "weights").mkdir()
    for name in ("b.npz.12.partial", "download.partial"):
        (FOLDER / "weights" / name).touch()
    carry_out(plan_of("a"))
    assert [path.name for path in (FOLDER / "weights").iterdir()] == ["download.partial"]


@pytest.mark.parametrize("kept", [0, 5, 50])
def test_a_plan_that_was_cut_short_is_written_again(kept):
    carry_out(plan_of("a"))
    (FOLDER / "study.json").write_bytes((FOLDER / "study.json").read_bytes()[:kept])
    carry_out(plan_of("a"))
    assert Store(FOLDER).read_plan() == plan_of("a")


@pytest.mark.parametrize(
    ("plans", "is_set_aside"),
    [
        ([plan_of("a"), plan_of("ab"), plan_of("abc"), plan_of("abcd")], False),
        ([plan_of("a", "more seeds", "rate_search"), plan_of("abcd", "more seeds")], False),
        ([plan_of("a", "fewer seeds", "rate_search"), plan_of("ab", "fewer seeds")], True),
        ([plan_of("abe")], True),
        ([plan_of("a"), plan_of("ae"), plan_of("aef")], True),
    ],
    ids=["resumed", "extended", "cut down", "changed activation", "changed in a later step"],
)
def test_a_report_is_set_aside_only_when_its_runs_are_dropped(plans, is_set_aside):
    carry_out(plan_of("abc"))
    assert carry_out(*plans) == [FOLDER / "earlier/1"] * is_set_aside
    if is_set_aside:
        earlier = Store(FOLDER / "earlier/1")
        assert (earlier.read_plan(), (earlier.folder / "report.html").read_text()) == (plan_of("abc"), "a b c")
        assert len(earlier.read_result("c").examples["test"]) == len(HITS)


def test_a_format_1_study_is_set_aside_whole():
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format1/compare", FOLDER)
    old = Store(FOLDER).read_plan()
    earlier = Store(*carry_out(replace(plan_of("a"), command=old.command)))
    assert earlier.read_plan() == old
    for row in old.rows:
        stored = json.loads((FOLDER / f"records/{row['key']}.json").read_text())["content"]
        result = earlier.read_result(row["key"])
        assert (result.values, result.examples) == (stored["values"], {})
        assert result.curve["val_accuracy"] == [point[5] for point in stored["curve"]]


def test_on_windows_the_lock_is_not_removed_while_it_is_held(monkeypatch):
    lock, unlink = filelock.FileLock(FOLDER / ".lock"), Path.unlink

    def unlink_as_windows_does(path, **options):
        if path.name == ".lock" and lock.is_locked:
            raise PermissionError(32, "The file is being used by another process")
        unlink(path, **options)

    monkeypatch.setattr(store_module, "_REMOVES_HELD_LOCK", False)
    monkeypatch.setattr(filelock, "FileLock", lambda path: lock)
    monkeypatch.setattr(Path, "unlink", unlink_as_windows_does)
    carry_out(plan_of("a"))
    assert not lock.is_locked
