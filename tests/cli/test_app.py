import inspect
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import nlrelu_tf as nl
from nlrelu_tf.cli.app import app, run


@pytest.fixture
def cli(capsys):
    def cli(line):
        with pytest.raises(SystemExit) as ending:
            run(shlex.split(line))
        return ending.value.code, *capsys.readouterr()

    return cli


def test_train_diagnose_and_report(cli):
    status, out, _ = cli(
        "train --activation nlrelu --beta 0.7 --seed 3 --epochs 2 --learning-rate 0.01 --out one --save m.keras"
    )
    assert (status, "nlrelu:0.7 reaches" in out) == (0, True)
    assert pd.read_csv("one/runs.csv")[["beta", "seed", "steps"]].to_numpy().tolist() == [[0.7, 3, 26]]
    assert cli(nl.load_study("one").plan.command.removeprefix("nlrelu"))[2].count("1 already stored") == 1

    nl.build_model("mlp", "relu", input_shape=(8, 8, 1)).save("relu.keras")
    assert cli("diagnose m.keras relu.keras --dataset digits --out look")[0] == 0
    assert list(pd.read_csv("look/diagnostics.csv")["model"]) == ["m", "m", "relu", "relu"]
    assert Path("look/diagnostics.png").exists()

    Path("one/report.html").unlink()
    assert cli("report one")[0] == 0
    assert Path("one/report.html").exists()


def test_diagnose_gives_each_model_a_folder_at_its_own_size(cli):
    for number in range(10):
        Path(f"images/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (20, 20), 25 * number).save(f"images/{number % 2}/{number}.png")
    for side in (8, 12):
        nl.build_model("mlp", input_shape=(side, side, 1), num_classes=2).save(f"side{side}.keras")
    assert cli("diagnose side8.keras side12.keras --dataset images --out look")[0] == 0
    assert set(pd.read_csv("look/diagnostics.csv")["model"]) == {"side8", "side12"}


def test_reproduce_lists_the_items(cli):
    status, out, _ = cli("reproduce")
    assert (status, out.count("liu2019"), out.count("pedamonti2018")) == (0, 10, 13)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("compare --network vgg", "network must be one of"),
        ("compare --network nowhere:build", "Can't import nowhere"),
        ("compare --dataset ./absent", "no file or folder"),
        ("compare --seeds many", "--seeds"),
        ("compare --strategy mirrored --workers 2", "conflict"),
        ("train --beta -1", "beta must be a finite number above 0"),
        ("train --save model.h5", "must name a .keras file"),
        ("tune --folds 1", "folds must be"),
        ("reproduce liu2020", "Did you mean 'liu2019'"),
        ("diagnose absent.keras", "no model file"),
        ("diagnose keras:Sequential", "Error: "),
        ("report .", "holds no study"),
    ],
)
def test_bad_input_gets_a_message_and_a_status(cli, line, cause):
    status, _, err = cli(line)
    assert (status, cause in err, "Traceback" in err) == (2, True, False)


@pytest.mark.parametrize(
    ("command", "function"), [("compare", "compare"), ("tune", "tune_beta"), ("train", "train"), ("reproduce",) * 2]
)
def test_the_options_are_pythons_with_the_same_defaults(command, function):
    ours = {each.name: each.default for each in app.commands[command].params}
    pythons = {name: each.default for name, each in inspect.signature(getattr(nl, function)).parameters.items()}
    assert (ours.keys() - pythons.keys(), pythons.keys() - ours.keys()) == ({"json"}, {"executor"})
    assert all(str(ours[name]) == str(pythons[name]) for name in ours.keys() & pythons.keys())


@pytest.mark.usefixtures("no_report")
def test_a_studys_command_repeats_it_and_can_print_json(cli, blobs):
    np.savez("blobs.npz", x=blobs.x, y=blobs.y)
    options = {"image_size": (9, 12), "class_weight": {0: 2.0}, "tensorboard": True, "learning_rate": 0.01}
    study = nl.train("mlp", "blobs.npz", steps=3, verbose=False, **options)
    status, out, err = cli(study.plan.command.removeprefix("nlrelu") + " --json")
    assert (status, "1 already stored" in err, json.loads(out)["command"]) == (0, True, study.plan.command)
    assert list(study.folder.glob("tensorboard/**/events*"))


def test_help_and_the_version_need_no_tensorflow():
    script = """
import sys
from nlrelu_tf.cli.app import app
for line in (["--version"], ["compare", "--help"]):
    app(line, standalone_mode=False)
print("heavy:", {"tensorflow", "keras", "pandas"} & set(sys.modules))
"""
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert (f"nlrelu-tf {nl.__version__}" in out, "--class-weight" in out, "heavy: set()" in out) == (True,) * 3
