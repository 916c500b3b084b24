import inspect
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import nlrelu_tf as nl
from nlrelu_tf.cli.app import app
from nlrelu_tf.execution import dispatch, pools
from nlrelu_tf.execution.hardware import Hardware

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_run(page, monkeypatch):
    with ThreadPoolExecutor(1) as thread:
        # A thread saves starting TensorFlow again for each example.
        monkeypatch.setattr(
            dispatch,
            "open_pool",
            lambda given, *rest: pools.open_pool(given if given.strategy else Hardware(executor=thread), *rest),
        )
        names = {"__name__": "__main__"}
        exec("\n".join(blocks(page, "python")), names)
    if "study" in names:
        assert set(names["study"].runs["status"]) == {"ok"}


def test_commands_parse():
    commands = app.commands
    lines = [
        line
        for page in PAGES
        for block in blocks(page, "sh")
        for line in block.splitlines()
        if line.startswith("nlrelu ")
    ]
    assert len(lines) > 10
    for _, name, *arguments in (shlex.split(line, comments=True) for line in lines):
        commands[name].make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_reference_has_every_public_name_and_option():
    options = {name for each in (nl.compare, nl.tune_beta, nl.reproduce) for name in inspect.signature(each).parameters}
    assert {*nl.__all__, *options} <= set(re.findall(r"\w+", (ROOT / "docs/reference.md").read_text()))
