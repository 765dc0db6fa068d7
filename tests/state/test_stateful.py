"""Random sequences of calls on every Metric, beside the list of batches that it should hold."""

import pickle

import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from tests.state.cases import every_case, saved
from tests.support import raises, unchecked

ROWS = st.integers(0, 6)


class Calls(RuleBasedStateMachine):
    def __init__(self, case):
        super().__init__()
        self.case, self.metric, self.batches = case, case.make(), []
        self.checkpoint, self.drawn = (saved(self.metric), []), 0

    def draw(self, rows):
        self.drawn += 1
        self.batches = [*self.batches, self.case.batch(7 * self.drawn + rows, rows)]
        return self.batches[-1]

    @rule(rows=ROWS, inference=st.booleans())
    def update(self, rows, inference):
        with torch.inference_mode(inference):
            self.case.call(self.metric.update, self.draw(rows))

    @rule(rows=ROWS)
    def forward(self, rows):
        batch = self.draw(rows)
        self.case.check(self.case.call(self.metric, batch), [batch])

    @rule(call=st.sampled_from(["update", "forward"]))
    def fail(self, call):
        with raises(ValueError):
            self.case.call(getattr(self.metric, call), self.case.bad)

    @rule()
    def compute(self):
        self.case.check(self.metric.compute(), self.batches)

    @rule()
    def reset(self):
        self.metric.reset()
        self.batches = []

    @rule(pickled=st.booleans())
    def clone(self, pickled):
        old = self.metric
        self.metric = pickle.loads(pickle.dumps(old)) if pickled else old.clone()
        old.reset()

    @rule(rows=ROWS)
    def merge(self, rows):
        self.metric.merge_state(self.case.fed([self.draw(rows)]))

    @rule()
    def save(self):
        self.checkpoint = saved(self.metric), self.batches

    @rule()
    def load(self):
        state, self.batches = self.checkpoint
        self.metric.load_state_dict(state)

    @rule(dtype=st.sampled_from([torch.bfloat16, torch.float16, torch.float64]))
    def cast(self, dtype):
        self.metric.to(dtype)

    def teardown(self):
        self.compute()


@every_case
def test_random_calls(case):
    with unchecked():
        run_state_machine_as_test(
            lambda: Calls(case), settings=settings(max_examples=15, stateful_step_count=25)
        )
