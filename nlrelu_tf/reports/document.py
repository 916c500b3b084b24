"""A study's findings, as text for a terminal, HTML for a notebook, and files for a folder."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from nlrelu_tf.files import write_text
from nlrelu_tf.reports.charts import Chart
from nlrelu_tf.reports.tables import Table, printable, to_csv

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("nlrelu_tf", "reports"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


@dataclass(frozen=True)
class Document:
    """A study's findings and what supports them.

    Attributes:
        caveats: They qualify the findings, and stand beside them.
        opening: The figure that the page opens with.
        appendix: Tables that are in the report, but too long for a terminal.
        notes: What was done to the model and the data.
    """

    title: str
    findings: Sequence[str]
    tables: Sequence[Table]
    charts: Sequence[Chart]
    caveats: Sequence[str] = ()
    opening: Chart | None = None
    appendix: Sequence[Table] = ()
    notes: Sequence[str] = ()
    failures: Table | None = None
    settings: dict[str, str] = field(default_factory=dict)
    command: str = ""

    @property
    def all_charts(self) -> list[Chart]:
        return [*self.charts, self.opening] if self.opening else list(self.charts)

    def to_text(self) -> str:
        sentences = "\n".join(map(printable, [*self.findings, *self.caveats]))
        return "\n\n".join(
            filter(None, [printable(self.title), *(table.to_text() for table in self.tables), sentences])
        )

    def to_notebook_html(self) -> str:
        return _TEMPLATES.get_template("findings.jinja").render(document=self)

    def write(self, folder: Path) -> Path:
        """Writes `report.html`, `tables/` and `figures/`, and returns the report's path."""
        for table in filter(None, [*self.tables, *self.appendix, self.failures]):
            for suffix, text in (("csv", to_csv(table.cells)), ("md", table.to_markdown()), ("tex", table.to_latex())):
                write_text(folder / "tables" / f"{table.name}.{suffix}", text)
        if self.failures is None:
            for suffix in ("csv", "md", "tex"):
                (folder / "tables" / f"failures.{suffix}").unlink(missing_ok=True)
        pictures = {}
        for chart in self.all_charts:
            figure = chart.draw()
            png = figure.write(folder / "figures", chart.name)
            pictures[chart.name] = {"png": base64.b64encode(png).decode(), "width": round(figure.get_figwidth() * 90)}
        page = _TEMPLATES.get_template("report.jinja").render(document=self, pictures=pictures)
        write_text(folder / "report.html", page)
        return folder / "report.html"
