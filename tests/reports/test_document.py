import csv
import io
import re
from html.parser import HTMLParser
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nlrelu_tf as nl
from nlrelu_tf.reports.charts import Chart, Panel, Series
from nlrelu_tf.reports.tables import Table, to_csv

HOSTILE = ["<script>alert(1)</script>", "=1+1", r"_a|b $\x{ & 100%"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text, self.sources = set(), "", []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_report_is_whole_self_contained_and_keeps_names_as_text(blobs, here):
    dataset = nl.Dataset.from_arrays(blobs.x, [HOSTILE[label] for label in blobs.y], name="=1+1")
    model = nl.build_model("mlp", "relu", input_shape=(8, 8, 1), num_classes=3)
    model.name = "<script>"
    study = nl.compare(
        model,
        dataset,
        ["nlrelu", "nlrelu:2"],
        baseline="nlrelu",
        seeds=3,
        steps=5,
        learning_rate=0.01,
        out="study",
        **here,
    )

    page = Page(Path("study/report.html").read_text("utf-8"))
    assert "script" not in page.tags | Page(study._repr_html_()).tags
    assert all(name in page.text for name in HOSTILE)
    assert [source[:22] for source in page.sources] == ["data:image/png;base64,"] * 2
    order = [
        page.text.index(part) for part in ("nlrelu:2 ", "Mean ±", "Figures", "Failures", "TensorFlow", "nl.compare(")
    ]
    assert order == sorted(order)
    assert set(pd.read_csv("study/runs.csv")["dataset"]) == {"'=1+1"}
    files = {path.name for path in Path("study").glob("[tf]*/*")}
    assert files >= {"summary.csv", "summary.md", "verdicts.tex", "learning_curves.png", "learning_curves.pdf"}

    for record in Path("study/records").iterdir():
        record.unlink()
    assert "Unfinished: 6 of 6" in nl.load_study("study").report().read_text("utf-8")


def test_each_format_escapes_names():
    table = Table("t", "50% <b>", pd.DataFrame({"=name": HOSTILE, "gain": ["+0.10", "-0.20", "+A1"]}))
    assert list(csv.reader(io.StringIO(to_csv(table.cells))))[::2] == [["'=name", "gain"], ["'=1+1", "-0.20"]]
    assert r"| \_a\|b \$\\x{ &amp; 100% | +A1 |" in table.to_markdown()
    assert "<" not in table.to_markdown() + table.to_latex()
    assert r"\_a\textbar{}b \$\textbackslash{}x\{ \& 100\% & +A1 \\" in table.to_latex()
    groups = re.sub(r"\\[{}]", "", table.to_latex())
    assert groups.count("{") == groups.count("}")


@given(st.text(st.sampled_from('=+-@ \t1aA(,"')))
def test_no_csv_cell_is_a_formula(text):
    cell = list(csv.reader(io.StringIO(to_csv(pd.DataFrame({"name": [text], "n": [1]})))))[1][0]
    assert cell in (text, f"'{text}")
    assert not cell.strip().startswith(("=", "+", "-", "@")) or cell[1:].isdigit()


def test_figures_draw_names_literally_in_one_colour_per_activation():
    names = [r"$\broken{$", "_hidden"]
    panels = [
        Panel(
            "x", "y", [Series(name, activation, [1, 2], [1, 2]) for name, activation in zip(names, order, strict=True)]
        )
        for order in (("relu", "elu"), ("elu", "relu"))
    ]
    figure = Chart("c", "", panels).draw()
    assert figure.to_bytes("png").startswith(b"\x89PNG")
    assert len(figure.legends[0].get_texts()) == 2
    first, second = ([line.get_color() for line in axes.lines] for axes in figure.axes)
    assert first == second[::-1] != second


def test_asking_for_a_figure_that_a_study_lacks():
    with pytest.raises(ValueError, match="It has: figure1"):
        nl.reproduce("liu2019", ["figure1"]).plot("figure2")
