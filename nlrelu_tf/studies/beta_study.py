"""A stored search for β."""

from functools import cached_property

import pandas as pd

from nlrelu_tf.analysis import statistics
from nlrelu_tf.reports import run_views
from nlrelu_tf.reports.charts import Chart
from nlrelu_tf.reports.document import Document
from nlrelu_tf.studies.study import ACCURACIES, Study


class BetaStudy(Study):
    """β is chosen on validation data, and the winner alone meets ReLU on the test split."""

    @cached_property
    def _choice(self) -> statistics.Choice | None:
        return statistics.choose(self.runs[self.runs["activation"] == "nlrelu"], "beta")

    @property
    def best_beta(self) -> float | None:
        """None until some β has learned anything."""
        return float(self._choice.best) if self._choice else None

    @property
    def beta_range(self) -> tuple[float, float] | None:
        """The lowest and highest β that can't be told from the best. None under three seeds."""
        plausible = self._choice.plausible if self._choice else ()
        return (float(min(plausible)), float(max(plausible))) if plausible else None

    @cached_property
    def _chosen_runs(self) -> pd.DataFrame:
        return self.runs[(self.runs["activation"] == "relu") | (self.runs["beta"] == self.best_beta)]

    def summary(self) -> pd.DataFrame:
        """A row per β, and one for ReLU: seeds, failures, and validation accuracy."""
        table = statistics.summarize(self.runs, ["variant", "activation", "beta"], ACCURACIES[:1])
        return table.sort_values("beta", ignore_index=True)

    def verdicts(self) -> pd.DataFrame:
        """The best β's test accuracy against ReLU's."""
        winners = self._chosen_runs.loc[self._chosen_runs["activation"] == "nlrelu", "variant"].unique()
        return statistics.verdicts(self._chosen_runs, [(winner, "relu") for winner in winners])

    def _body(self) -> Document:
        summary, verdicts = self.summary(), self.verdicts()
        summary["name"] = [f"{row.beta:g}" if row.activation == "nlrelu" else "(relu)" for row in summary.itertuples()]
        caption = "Mean ± standard deviation over seeds"
        tables = [run_views.summary_table("betas", f"{caption}.", summary, {"name": "β"}, ACCURACIES[:1])]
        if self.best_beta is None:
            return Document(self.plan.title, ["There is no best β: none has learned anything yet."], tables, [])
        finding = f"The best β on validation data is {self.best_beta:g}."
        if self.beta_range is None:
            finding += f" It takes {statistics.FEWEST_SEEDS} seeds to say which others are as good."
        elif self.beta_range[0] == self.beta_range[1]:
            finding += " Every other β is clearly worse."
        else:
            finding += " The values that can't be told from it run from {:g} to {:g}.".format(*self.beta_range)
        tried = self.runs["beta"].dropna()
        if tried.nunique() > 1 and self.best_beta in (tried.min(), tried.max()):
            finding += " The best is at an end of the values tried, so a better β may lie beyond it."
        winner = statistics.summarize(self._chosen_runs, ["variant"], ACCURACIES)
        tables += [
            run_views.summary_table(
                "summary", f"{caption}, for the best β and ReLU.", winner, {"variant": "Activation"}, ACCURACIES
            ),
            run_views.verdict_table(verdicts),
        ]
        chart = Chart(
            "beta", f"Validation accuracy against β. {caption}.", [run_views.beta_panel(self.runs, self._choice)]
        )
        findings = [finding, *run_views.verdict_sentences(verdicts)]
        return Document(self.plan.title, findings, tables, [chart, *self._curve_charts(self._chosen_runs)])
