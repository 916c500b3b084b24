"""Shows how far a study has come: a bar in a terminal or a notebook, and plain lines in a log."""

import html
import sys
import time
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from nlrelu_tf.reports.tables import printable

_LOG_EVERY_SECONDS = 60


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.0f} s"


class Reporter:
    """Writes to standard error, or to a notebook's cell."""

    def __init__(self, verbose: bool):
        self._verbose = verbose
        self._console = Console(stderr=True)
        self._bar: Any = None
        self._first: tuple[float, float] | None = None
        self._logged_at = time.monotonic()

    def say(self, text: str, important: bool = False) -> None:
        if self._verbose or important:
            print(printable(text), file=sys.stdout if self._console.is_jupyter else sys.stderr, flush=True)

    def run_ended(self, text: str) -> None:
        if not (self._console.is_jupyter or self._console.is_terminal):
            self.say(text)
            self._logged_at = time.monotonic()

    def update(self, share: float, finished: int, total: int) -> None:
        """`share` is the part of this batch of work that is done."""
        if not self._verbose:
            return
        now = time.monotonic()
        # The pace counts from the first steps, since start-up says nothing about it.
        self._first = self._first or ((now, share) if share > 0 else None)
        text = f"{finished}/{total} runs, {self.time_left(share)}"
        if self._console.is_jupyter:
            from IPython.display import HTML, display

            bar = HTML(f'<progress value="{share:.4f}" style="width: 24em"></progress> {html.escape(text)}')
            self._bar = self._bar or display(bar, display_id=True)
            self._bar.update(bar)
        elif self._console.is_terminal:
            if self._bar is None:
                columns = (BarColumn(), TaskProgressColumn(), TextColumn("{task.description}"))
                self._bar = Progress(*columns, console=self._console, transient=True, refresh_per_second=2)
                self._bar.add_task(text, total=1)
                self._bar.start()
            self._bar.update(self._bar.task_ids[0], completed=share, description=text)
        elif now - self._logged_at > _LOG_EVERY_SECONDS:
            self.run_ended(f"{share:.0%} done: {text}")

    def time_left(self, share: float) -> str:
        if share >= 1:
            return "done"
        if self._first is None or share <= self._first[1]:
            return "starting"
        return f"about {duration((time.monotonic() - self._first[0]) * (1 - share) / (share - self._first[1]))} left"

    def stop(self) -> None:
        if isinstance(self._bar, Progress):
            self._bar.stop()
        self._bar = self._first = None
