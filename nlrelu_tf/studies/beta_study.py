"""A stored search for β."""

from functools import cached_property
from typing import Any

import pandas as pd

from nlrelu_tf.analysis.choice import Choice, choose
from nlrelu_tf.analysis.comparisons import Comparison
from nlrelu_tf.analysis.intervals import FEWEST_SEEDS
from nlrelu_tf.analysis.scores import per_seed
from nlrelu_tf.reports import run_views
from nlrelu_tf.reports.charts import Chart
from nlrelu_tf.reports.document import Document
from nlrelu_tf.reports.run_views import OVER_SEEDS
from nlrelu_tf.studies.study import Study


class BetaStudy(Study):
    """β is chosen on validation data, and the winner alone meets the baseline on the test split."""

    @property
    def best_beta(self) -> float | None:
        """Of `tied_betas`, the one with the lowest validation loss. None until some β has learned anything."""
        return float(self._choice.best) if self._choice else None

    @property
    def tied_betas(self) -> tuple[float, ...]:
        """Every β with the best validation score: most often one."""
        return self._choice.tied if self._choice else ()

    @property
    def beta_range(self) -> tuple[float, float] | None:
        """The lowest and highest β that can't be told from the best. None under three seeds."""
        plausible = self._choice.plausible if self._choice else ()
        return (float(min(plausible)), float(max(plausible))) if plausible else None

    def validation_scores(self) -> dict[float, float]:
        """The mean validation score of each β that has one."""
        return per_seed(self._candidates, "beta", f"val_{self.scale.name}").mean().dropna().to_dict()

    def summary(self) -> pd.DataFrame:
        """A row per β, and one for the baseline: seeds, failures, and the validation score."""
        table = self._summarize(self._for_choosing(self.runs), ["variant", "activation", "beta"], ["val"])
        return table.sort_values("beta", ignore_index=True)

    @property
    def _baseline(self) -> str:
        return self.plan.details.get("baseline", "relu")

    @cached_property
    def _candidates(self) -> pd.DataFrame:
        return self._for_choosing(self._scored[self._scored["activation"] == "nlrelu"])

    @cached_property
    def _choice(self) -> Choice | None:
        return choose(self._candidates, "beta", self.scale)

    @property
    def _contenders(self) -> pd.DataFrame:
        return self._scored[(self._scored["activation"] == "nlrelu") & (self._scored["beta"] == self.best_beta)]

    @cached_property
    def _chosen_runs(self) -> pd.DataFrame:
        baseline = self._scored[self._scored["variant"] == self._baseline]
        return pd.concat([baseline, self._contenders])

    @cached_property
    def _comparisons(self) -> list[Comparison]:
        winners = self._contenders["variant"].unique()
        return self._compare(self._chosen_runs, [(winner, self._baseline) for winner in winners])

    def _results(self) -> dict[str, Any]:
        found = {"best_beta": self.best_beta, "tied_betas": self.tied_betas, "beta_range": self.beta_range}
        return {**super()._results(), **found}

    def _body(self) -> Document:
        summary = self.summary()
        summary["name"] = [
            f"{row.beta:g}" if row.activation == "nlrelu" else f"({row.variant})" for row in summary.itertuples()
        ]
        tables = [run_views.summary_table("betas", f"{OVER_SEEDS}.", summary, {"name": "β"}, ["val"], self.scale)]
        if self._choice is None:
            return Document(self.plan.title, ["There is no best β: none has learned anything yet."], tables, [])
        baseline = self._for_choosing(self.runs[self.runs["variant"] == self._baseline])
        panel = run_views.beta_panel(self._candidates, baseline, self._choice, self.scale)
        charts = [
            Chart("beta", f"Validation {self.scale.label} against β. {OVER_SEEDS}.", [panel]),
            *run_views.curve_charts(self._curves_of(self._chosen_runs), self.scale),
        ]
        findings = [self._choice_sentence(), *self._verdict_sentences()]
        return Document(self.plan.title, findings, tables + self._outcome_tables(), charts)

    def _choice_sentence(self) -> str:
        *others, last = (f"{beta:g}" for beta in self.tied_betas)
        if others:
            text = (
                f"β = {', '.join(others)} and {last} tie for the best validation {self.scale.label}. "
                f"{self.best_beta:g} stands for them, with the lowest validation loss."
            )
        else:
            text = f"The best β on validation data is {last}."
        tried = self._candidates["beta"]
        if tried.nunique() == 1:
            return text
        if self.beta_range is None:
            text += f" It takes {FEWEST_SEEDS} seeds to say which others are as good."
        elif self.beta_range[0] == self.beta_range[1]:
            text += " Every other β is clearly worse."
        else:
            text += " The values that can't be told from the best range from {:g} to {:g}.".format(*self.beta_range)
        if not others and self.best_beta in (tried.min(), tried.max()):
            text += " The best is at an end of the values tried, so a better β may lie beyond it."
        return text
