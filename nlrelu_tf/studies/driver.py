"""The course that `train`, `compare` and `tune` share: rates, then seeds until the verdicts stand, then the outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.errors import InputError
from nlrelu_tf.execution.planned import PlannedRun
from nlrelu_tf.studies.design import Design
from nlrelu_tf.studies.estimate import DryRun, is_done, plan_only
from nlrelu_tf.studies.plan import Plan
from nlrelu_tf.studies.rates import RateSearch
from nlrelu_tf.studies.saving import save_model
from nlrelu_tf.studies.session import Session, open_session, require_few_enough
from nlrelu_tf.studies.setup import Setup
from nlrelu_tf.studies.store import Store
from nlrelu_tf.studies.study import Study
from nlrelu_tf.training.result import RunResult

_Study = TypeVar("_Study", bound=Study)


@dataclass(frozen=True)
class Contender:
    """An activation in a network. `rate_of` is the one whose search gives its rate: itself, or another β."""

    design: Design
    activation: Activation
    variant: str
    rate_of: Activation


@dataclass
class Driver:
    """
    Args:
        seed_counts: How many seeds the study has at each look at its verdicts.
        first_seed: The others follow it.
    """

    setup: Setup
    plan: Plan
    contenders: list[Contender]
    seed_counts: Sequence[int]
    first_seed: int = 0
    _searches: dict[tuple[Design, Activation], RateSearch] = field(default_factory=dict)
    _runs: dict[str, PlannedRun] = field(default_factory=dict)

    def __post_init__(self) -> None:
        setup = self.setup
        folds = max(setup.design.folds, 1)
        require_few_enough(len(self.contenders) * max(len(setup.rates), 1) * self.seed_counts[-1] * folds)
        self.plan.details.update(setup.design.details(), margin=setup.margin)
        if len(self.seed_counts) > 1:
            self.plan.details.update(looks=list(self.seed_counts), max_seeds=self.seed_counts[-1])
        for each in self.contenders if setup.searches else ():
            variant = each.variant if each.rate_of == each.activation else each.rate_of.label
            trial = partial(each.design.planned, each.rate_of, self.first_seed, variant=variant, role="rate_search")
            recipe = each.design.recipe
            self._searches[each.design, each.rate_of] = RateSearch(trial, recipe.learning_rate, recipe.judged.scale)

    def dry_run(self) -> DryRun:
        store = Store(self.setup.default_folder)
        trials = self._search(store, only_stored=True)
        notes = list(self.plan.notes)
        if any(search.next_trials() for search in self._searches.values()):
            notes.append("The search chooses its rates as it goes; those listed stand in for them.")
        if len(self.seed_counts) > 1:
            notes.append(f"These are the first {self.seed_counts[0]} seeds of up to {self.seed_counts[-1]}.")
        return plan_only(store.folder, [*trials, *self._expected_runs()], self.setup.hardware, notes)

    def carry_out(self, kind: type[_Study], choose: Callable[[Callable[..., None]], None] | None = None) -> _Study:
        """`choose` picks the contenders as it goes, by calling its argument with each new list of them to train."""
        setup, folder = self.setup, self.setup.default_folder
        # Threads follow from how many runs could train at once, which must not depend on how a search goes.
        first_runs = self.runs_of(self.contenders, range(self.seed_counts[0]))
        with open_session(folder, self.plan, first_runs, setup.hardware, setup.verbose) as session:
            self._search(session.store, session, only_stored=True)
            session.announce_cost(self._expected_runs())
            self._search(session.store, session)
            self._say_rates(session)
            chosen: list[Contender] = []

            def train(contenders: list[Contender]) -> None:
                chosen.extend(contenders)
                self._train(session, contenders, range(self.seed_counts[0]))

            if choose:
                choose(train)
            else:
                train(self.contenders)
            study = kind(folder)
            for so_far, count in zip(self.seed_counts, self.seed_counts[1:], strict=False):
                if study.is_settled or (study.runs["status"] == "error").any():
                    break
                # What the first seeds chose stays chosen, so the other values of β need no more.
                judged = set(study.verdicts()[["activation", "baseline"]].stack())
                self._train(session, [each for each in chosen if each.variant in judged], range(so_far, count))
                study = kind(folder)
            write_outputs(study, setup.options)
            if self._keeps_weights:
                self._keep_winner(session, study)
        return study

    def runs_of(self, contenders: Sequence[Contender], seeds: range) -> list[PlannedRun]:
        return [
            each.design.planned(
                each.activation,
                self.first_seed + seed,
                rate,
                fold,
                variant=each.variant,
                rate_chosen=bool(self._searches),
            )
            for each in contenders
            for rate in self._rates_of(each)
            for seed in seeds
            for fold in range(max(each.design.folds, 1))
        ]

    def _rates_of(self, contender: Contender) -> Sequence[float | None]:
        if self._searches:
            return [self._searches[contender.design, contender.rate_of].rate]
        return self.setup.rates or [None]

    def _expected_runs(self) -> list[PlannedRun]:
        """The runs still to come before the first look, with stand-ins for the trials that a search has yet to pick."""
        trials = [run for search in self._searches.values() for run in search.likely_trials()]
        return [*trials, *self.runs_of(self.contenders, range(self.seed_counts[0]))]

    def _search(self, store: Store, session: Session | None = None, only_stored: bool = False) -> list[PlannedRun]:
        """Takes the searches to their ends, or as far as the store has results, and returns the trials."""
        taken: list[PlannedRun] = []
        while True:
            rounds = {search: trials for search in self._searches.values() if (trials := search.next_trials())}
            trials = [run for runs in rounds.values() for run in runs]
            if not trials or (only_stored and not all(is_done(store, run.spec.key) for run in trials)):
                return taken
            if session:
                # A trial at the chosen rate is also a scored run.
                session.run(trials, self._keeps_weights, " in the search for rates")
            for search, runs in rounds.items():
                search.record([store.read_result(run.spec.key) or RunResult.failure("No record.") for run in runs])
            taken += trials

    def _say_rates(self, session: Session) -> None:
        rates = {key[1].label: search.rate for key, search in self._searches.items() if key[0] is self.setup.design}
        if rates:
            session.say(
                f"Validation data chose the learning rates: {', '.join(f'{r:g} for {n}' for n, r in rates.items())}."
            )

    @property
    def _keeps_weights(self) -> bool:
        return self.setup.kind == "train" or self.setup.save is not None

    def _train(self, session: Session, contenders: Sequence[Contender], seeds: range) -> None:
        runs = self.runs_of(contenders, seeds)
        self._runs |= {run.spec.key: run for run in runs}
        session.run(runs, self._keeps_weights)

    def _keep_winner(self, session: Session, study: Study) -> None:
        best, target = study.runs.iloc[0] if self.setup.kind == "train" else study.best_run(), self.setup.save
        if best is None:
            raise InputError(f"{target} wasn't written, since no run learned anything.")
        winner = self._runs[best["key"]]
        if best["status"] not in ("error", "diverged"):
            session.keep_weights_of(winner)
        if target:
            save_model(winner, session.store, target)
            session.say(f"Saved {best['variant']}, seed {best['seed']}, as {target}.")


def write_outputs(study: Study, options: Any) -> None:
    study.report()
    if options.get("tensorboard"):
        study.write_tensorboard()
