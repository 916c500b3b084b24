from dataclasses import dataclass
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from nlrelu_tf.execution.backlog import Backlog, Started, Timings


@dataclass(eq=False)
class Run:
    program: str
    work: float = 1e6
    step_work: float = 1e4

    @property
    def spec(self):
        return SimpleNamespace(program=self.program)


def test_idle_workers_all_compile_at_the_start():
    backlog = Backlog([Run("relu") for _ in range(4)], Timings())
    first = Started(backlog.take_new([], now=0), at=0, compiles=True)
    assert backlog.take_new([first], now=0) is not None


def test_a_worker_doesnt_compile_for_runs_that_another_will_finish_sooner():
    timings, running = Timings(), Started(Run("nlrelu"), at=10, compiles=False)
    timings.note(Started(Run("relu"), 0, compiles=True), seconds=2.05, step_seconds=0.0005)
    timings.note(running, seconds=0.05, step_seconds=0.0005)
    assert Backlog([Run("nlrelu")] * 4, timings).take_new([running], now=10.01) is None
    assert Backlog([Run("nlrelu")] * 100, timings).take_new([running], now=10.01) is not None
    # The run in progress shows that the estimate was too low.
    assert Backlog([Run("nlrelu")] * 4, timings).take_new([running], now=11) is not None


@given(st.lists(st.builds(Run, st.sampled_from("abc"), st.floats(1e4, 1e12))), st.lists(st.sampled_from("abcd")))
def test_a_lone_worker_takes_each_run_once_and_compiles_each_program_once(runs, held):
    backlog, taken, compiled = Backlog(runs, Timings()), [], []
    while backlog:
        run = backlog.take_compiled(held + compiled)
        if run is None:
            run = backlog.take_new([], now=0)
            compiled.append(run.program)
        taken.append(run)
    assert sorted(map(id, taken)) == sorted(map(id, runs))
    assert sorted(compiled) == sorted({run.program for run in runs} - set(held))
