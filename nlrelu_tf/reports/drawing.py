"""Draws charts with Matplotlib."""

import io
import math
import textwrap
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from nlrelu_tf.files import replacing
from nlrelu_tf.reports.charts import Chart, DifferencePanel, Panel
from nlrelu_tf.reports.tables import printable

# Okabe and Ito's palette, and Paul Tol's for the rest: both are safe for colour-blind readers.
_COLOURS = {
    "nlrelu": "#D55E00",
    "relu": "#0072B2",
    "elu": "#009E73",
    "selu": "#CC79A7",
    "lrelu": "#56B4E9",
    "prelu": "#332288",
    "swish": "#E69F00",
    "softplus": "#999933",
    "sigmoid": "#000000",
    "tanh": "#888888",
    "nlrelu-trainable": "#882255",
}
_SPARE_COLOURS = ("#44AA99", "#AA4499", "#117733", "#DDCC77", "#661100")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "osD^vPX"
_PANEL_INCHES = (4.3, 3.2)
_MARGIN_GREY = "0.91"
_LABEL_WIDTH = 44


class NotebookFigure(Figure):
    """A figure that shows itself in Jupyter without pyplot's global state."""

    def to_bytes(self, kind: str, dpi: int = 200) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format=kind, dpi=dpi, metadata={"CreationDate": None} if kind == "pdf" else None)
        return buffer.getvalue()

    def write(self, folder: Path, name: str) -> bytes:
        """Writes a PNG and a PDF, and returns the PNG."""
        images = {"png": self.to_bytes("png")}
        self.set_layout_engine("none")  # The first drawing settled the layout, which is half of the work.
        # Publishers refuse the Type 3 fonts that Matplotlib embeds by default.
        with rc_context({"pdf.fonttype": 42}):
            images["pdf"] = self.to_bytes("pdf")
        for suffix, image in images.items():
            with replacing(folder / f"{name}.{suffix}") as file:
                file.write(image)
        return images["png"]

    def _repr_png_(self) -> bytes:
        return self.to_bytes("png", dpi=100)


def draw(chart: Chart) -> NotebookFigure:
    columns = 2 if len(chart.panels) == 4 else min(len(chart.panels), 3)
    rows = math.ceil(len(chart.panels) / columns)
    width, height = _PANEL_INCHES[0] * columns + (1.2 if columns == 1 else 0), _PANEL_INCHES[1] * rows + 0.5
    if isinstance(first := chart.panels[0], DifferencePanel):
        label_lengths = [len(row.label) for row in first.rows]
        width = 7 + 0.075 * min(max(label_lengths), _LABEL_WIDTH)
        height = (1.5 if chart.note else 1.2) + len(first.rows) * max(
            0.5, 0.19 * math.ceil(max(label_lengths) / _LABEL_WIDTH)
        )
    figure = NotebookFigure(figsize=(width, height), layout="constrained")
    legend: dict[str, Any] = {}
    for number, panel in enumerate(chart.panels, 1):
        axes = figure.add_subplot(rows, columns, number)
        legend |= _draw_panel(axes, panel) if isinstance(panel, Panel) else _draw_differences(axes, panel)
    if legend:
        per_row = max(1, int(width * 11 // (max(map(len, legend)) + 6))) if isinstance(first, Panel) else len(legend)
        figure.legend(legend.values(), map(_literal, legend), loc="outside lower center", ncols=per_row, frameon=False)
    if chart.note:
        figure.suptitle(textwrap.fill(_literal(chart.note), int(width * 15)), fontsize=8.5, color="0.3")
    return figure


def _literal(text: str) -> str:
    # Matplotlib reads text between dollar signs as a formula, and hides a label that starts with an underscore.
    return (" " if text.startswith("_") else "") + printable(text).replace("$", r"\$")


def colour_of(activation: str) -> str:
    return _COLOURS.get(activation) or _SPARE_COLOURS[zlib.crc32(activation.encode()) % len(_SPARE_COLOURS)]


def _draw_panel(axes: Axes, panel: Panel) -> dict[str, Any]:
    """Returns the legend's entries."""
    handles: dict[str, Any] = {}
    uses: Counter[Any] = Counter()
    shades = colormaps["viridis"](np.linspace(0, 0.85, len(panel.series)))
    for number, (line, shade) in enumerate(zip(panel.series, shades, strict=True)):
        colour = colour_of(line.activation) if line.activation else tuple(shade)
        look: dict[str, Any] = {"color": colour, "linestyle": _DASHES[uses[colour] % len(_DASHES)], "linewidth": 1.5}
        uses[colour] += 1
        x, y = np.asarray(line.x, float), np.asarray(line.y, float)
        spread = np.zeros_like(y) if line.spread is None else np.nan_to_num(np.asarray(line.spread, float))
        if panel.style == "bars" or len(x) == 1:
            marker = _MARKERS[number % len(_MARKERS)]
            handles[line.label] = axes.errorbar(
                x, y, spread if spread.any() else None, marker=marker, markersize=4, capsize=2.5, **look
            )[0]
        else:
            handles[line.label] = axes.plot(x, y, **look)[0]
            low = np.maximum(y - spread, y / 10) if panel.log_y else y - spread
            axes.fill_between(x, low, y + spread, color=colour, alpha=0.18, linewidth=0)
        if line.tails:
            axes.plot(*line.tails, **{**look, "linewidth": 0.7, "alpha": 0.6})
    for level in panel.levels:
        colour, spread = colour_of(level.activation or ""), np.nan_to_num(level.spread)
        handles[level.label] = axes.axhline(level.y, color=colour, linestyle="--", linewidth=1.2)
        axes.axhspan(level.y - spread, level.y + spread, color=colour, alpha=0.08, linewidth=0)
    if panel.shaded:
        handles["not clearly worse"] = axes.axvspan(*panel.shaded, ymax=0.025, color="0.55", linewidth=0)
    for x_marked in panel.marked:
        handles["best" if len(panel.marked) == 1 else "tied for best"] = axes.axvline(
            x_marked, color="0.3", linestyle=":", linewidth=1.2
        )
    _label_axes(axes, panel)
    return handles


def _draw_differences(axes: Axes, panel: DifferencePanel) -> dict[str, Any]:
    """Returns the legend's entries."""
    for place, row in enumerate(panel.rows):
        colour = colour_of(row.activation)
        axes.fill_betweenx([place - 0.5, place + 0.5], -row.margin, row.margin, color=_MARGIN_GREY, linewidth=0)
        # Seeds often tie, so each has its own height.
        heights = place + np.linspace(0.14, 0.38, len(row.by_seed))
        axes.plot(row.by_seed, heights, "o", color=colour, markersize=3.5, alpha=0.55, markeredgewidth=0)
        axes.plot([row.low, row.high], [place - 0.1] * 2, color=colour, linewidth=2, marker="|", markersize=8)
        axes.plot(row.by_seed.mean(), place - 0.1, "D", color=colour, markersize=6)
        axes.annotate(row.word, (1.02, place), xycoords=("axes fraction", "data"), va="center", weight="bold")
    axes.axvline(0, color="0.2", linewidth=0.8)
    reach = max(map(abs, axes.get_xlim()))
    axes.set(xlabel=_literal(panel.x_label), xlim=(-reach, reach), ylim=(len(panel.rows) - 0.5, -0.5))
    labels = [textwrap.fill(_literal(row.label), _LABEL_WIDTH) for row in panel.rows]
    axes.set_yticks(range(len(panel.rows)), labels)
    axes.tick_params(left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)
    return {
        f"mean and {panel.interval_label}": Line2D([], [], color="0.3", linewidth=2, marker="D"),
        "one seed": Line2D([], [], color="0.5", linewidth=0, marker="o", markersize=3.5),
        "margin": Patch(color=_MARGIN_GREY),
    }


def _label_axes(axes: Axes, panel: Panel) -> None:
    axes.set(xlabel=_literal(panel.x_label), ylabel=_literal(panel.y_label))
    axes.set_title(_literal(panel.title), fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.9", linewidth=0.6)
    axes.set_axisbelow(True)
    axes.ticklabel_format(useOffset=False)
    xs, ys = (np.concatenate([[], *(np.asarray(getattr(line, name), float) for line in panel.series)]) for name in "xy")
    span = np.nanmax(ys) / ys[ys > 0].min() if (ys > 0).any() else 0
    # Over a narrow range a logarithmic axis has too few ticks to read.
    if panel.log_y and span > 4 and not (ys < 0).any():
        axes.set_yscale("log")
        if span < 30:
            axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter(ticker.NullFormatter())
    if panel.log_x and len(xs):
        axes.set_xscale("log")
        axes.set_xticks(np.unique(xs), [f"{x:g}" for x in np.unique(xs)])
        axes.xaxis.set_minor_locator(ticker.NullLocator())
    elif len(xs) and (xs == np.round(xs)).all():
        axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=(1, 2, 5, 10), min_n_ticks=1))
    if "(%)" in panel.y_label and axes.get_ylim()[1] > 100:
        axes.set_ylim(top=100 + 0.02 * max(100 - axes.get_ylim()[0], 0.1))
