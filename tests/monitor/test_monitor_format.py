"""The monitor's stored format. A change to these keys needs a migration."""

import numpy as np
import pytest

from stream_icll.monitor.monitor import Monitor
from stream_icll.serialization import pack, unpack
from tests.monitor.monitor_streams import Stream, between, days

CHANGE = (
    "kind start seen end before after columns settled eased_at is_gradual drivers concentration explained_for"
)
SAMPLE = "rows total thinned_to"
RATE = "kinds change normal suspicious normal_since past free_from"
KEYS = {
    "": "now shift roles rules currencies strays delays review_delays unconfirmed cohorts feed"
    " inputs rates segments surges marks casebook alerts model waiting rows calls",
    "/delays": "steps shares",
    "/cohorts": "start end rows trusted score alerts void void_alerts frauds caught fraud_amount caught_amount"
    " promised blocked blocked_score blocked_amount held held_amount held_frauds held_fraud_amount",
    "/unconfirmed": "spans",
    "/roles": "roles spans change",
    "/strays": "change",
    "/feed": "latest checked weeks outages excused silence",
    "/feed/weeks/0": "start labels longest_gap",
    "/inputs": "blocks sums samples began suspects change",
    "/inputs/blocks": "start end calm level spread present",
    "/inputs/change": CHANGE,
    "/rates": "confirmed expected precision",
    "/rates/confirmed": RATE,
    "/rates/confirmed/change": CHANGE,
    "/rates/expected": RATE,
    "/rates/precision": RATE,
    "/segments": "traffic suspects frauds names entities amount",
    "/segments/traffic": SAMPLE,
    "/segments/frauds": SAMPLE,
    "/segments/frauds/rows": "key time amount entities segments size draw position weight",
    "/surges": "surges checked_at free_from",
    "/casebook": "cases opened",
    "/casebook/cases/0": "id detected changes end",
    "/casebook/cases/0/changes/fraud_rise": CHANGE,
    "/waiting/0": "time score alert warming_up amount action key entities segments",
    "/waiting/1": "time amount alert label_time previous status score action source key entities segments"
    " pass_probability",
    "/waiting/2": "time values columns",
}


@pytest.fixture
def state():
    """As it comes back from storage, with an incident open and batches waiting."""
    time = days(12.06)
    wave = between(time, 10)
    stream = Stream.of(time, np.where(wave, 0.02, 0.005), recall=0.8)
    stream.inputs = {"amount": stream.amount * np.where(wave, 10, 1)}
    monitor, _ = stream.watch(170)
    return unpack(pack(monitor.state()))


def dicts_in(value, path=""):
    if isinstance(value, dict):
        yield path, value
        for key, item in value.items():
            yield from dicts_in(item, f"{path}/{key}")
    elif isinstance(value, list):
        for position, item in enumerate(value):
            yield from dicts_in(item, f"{path}/{position}")


def test_the_stored_keys_do_not_change(state):
    stored = dict(dicts_in(state))
    assert {path: " ".join(stored[path]) for path in KEYS} == KEYS


def test_unknown_keys_are_ignored_at_any_depth(state):
    expected = pack(state)
    for _, part in list(dicts_in(state)):
        part["added_later"] = 1
    assert pack(Monitor.restore(state).state()) == expected
