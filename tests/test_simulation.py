"""A few seeds of the simulation. `make bench-endurance` runs it through a thousand kills."""

import pytest

from tests.simulation import Simulation


@pytest.mark.parametrize("seed", [0, 1])
def test_accidents_leave_every_transaction_as_it_must_be(state, seed):
    events = Simulation(state, seed + 2 * bool(state.state_url), rounds=24).run()
    assert events["kills"] > 3 and events["full checks"]
