"""Bad input never stops or poisons the service."""

import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from stream_icll.durations import DAY
from stream_icll.schema.encoder import Encoder
from stream_icll.schema.messages import Decoder, Unreadable
from stream_icll.settings import Roles, StateSettings
from stream_icll.simulator import ROLES
from tests import streams
from tests.streams import InProcess

YEAR = 365 * DAY
decoder = Decoder(Encoder(ROLES, b"key"), 65_536)


def read(*messages, decoder=decoder):
    parsed = decoder.parse_transactions([json.dumps(message).encode() for message in messages])
    return decoder.transactions(parsed.content, parsed.ids, parsed.time)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b"{not json", "not valid JSON"),
        (b'{"id": "\xff", "time": 1}', "not valid UTF-8"),
        (rb'{"id": "\ud800", "time": 1}', "not valid UTF-8"),
        (None, "tombstone"),
        (b"[1]", "not an object"),
        (b"[" * 30_000 + b"]" * 30_000, "nested"),
        (b'{"id": 1, "time": 1, "a": ' + b'{"a": ' * 20 + b"1" + b"}" * 21, "nested"),
        (b" " * 70_000, "larger than 65536"),
        (json.dumps({"id": 1, "time": 1} | dict.fromkeys(range(2_000))).encode(), "more than 1000 fields"),
        (b'{"time": 1}', "no id"),
        (b"{}", "no id"),
        (b'{"id": NaN, "time": 1}', "no id"),
        (b'{"id": 1}', "no readable time"),
        (b'{"id": 1, "time": "soon"}', "no readable time"),
        (b'{"id": 1, "time": 1e308}', "no readable time"),
        (b"\0\0\0\0\1", "--schema-registry"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_unreadable_transaction_gets_its_reason_and_spares_its_neighbour(value, reason):
    bad, good = decoder.parse_transactions([value, b'{"id": 1, "time": 5}']).content
    assert isinstance(bad, Unreadable) and reason in str(bad)
    assert good == {"id": 1, "time": 5}


def first_digest(values):
    parsed = decoder.parse_transactions(values)
    good = [i for i, each in enumerate(parsed.content) if not isinstance(each, Unreadable)]
    assert good[0] == 0
    rows = [parsed.content[i] for i in good]
    return decoder.transactions(rows, [parsed.ids[i] for i in good], parsed.time[good]).digest[0]


@pytest.mark.parametrize("copies", [1, 100])  # short and long batches take different routes
def test_a_message_reads_the_same_whatever_shares_its_batch(copies):
    cells = ["1", "1.0", "1e2", "-0.0", "4929000000001234", str(2**63), str(10**30), "1e300", "true", "null"]
    cells += ['" 07"', '"\\u00e9"', '"1,234.50"', "[1]"]
    values = [
        f'{{"id": {i}, "time": 5, "amount": {c}, "card": {c}, "x": {c}}}'.encode()
        for i, c in enumerate(cells)
    ]
    for value in values:
        alone = first_digest([value])
        for other in [*values, b"{", b'{"id": "a", "time": "1970-01-02", "amount": "n/a", "x": "n/a"}']:
            assert first_digest([value, *[other] * copies]) == alone
    assert len(set(read(*map(json.loads, values)).entities[:, 0])) == len(cells) - 1


@pytest.mark.parametrize(
    "value",
    [
        b'{"id": 1}',
        b'{"id": 1, "label": "maybe"}',
        b'{"id": 1, "label": 2}',
        b'{"id": 1, "label": 1, "time": "x"}',
    ],
)
def test_an_unreadable_label_is_not_guessed_at(value):
    assert isinstance(decoder.parse_labels([value]).content[0], Unreadable)


def test_forms_of_the_same_content_are_one_transaction():
    plain = {
        "id": 7,
        "time": 86_400,
        "amount": 1234.5,
        "card": 596,
        "shop.city": "Delft",
        "items": 3,
        "new": True,
    }
    other = {"id": "7", "time": "1970-01-02T00:00:00Z", "amount": "$1,234.50", "card": "596", "items": "3.0"}
    batch = read(plain, other | {"shop": {"city": "Delft"}, "new": "true", "gone": None})
    assert batch.digest[0] == batch.digest[1] == read(plain).digest[0] != read(plain | {"items": 4}).digest[0]


def test_a_time_split_over_columns_may_also_come_whole():
    split = Decoder(Encoder(Roles(time=("date", "clock")), b""), 1_000)
    for message in ({"date": "1970-01-02", "clock": "01:00:00"}, {"date": "1970-01-02T01:00:00Z"}):
        assert read({"id": 1} | message, decoder=split).time.tolist() == [90_000]


cells = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    st.lists(
        st.dictionaries(st.sampled_from(["id", "time", "label", "amount", "card", "x"]), cells),
        min_size=1,
        max_size=4,
    )
)
def test_any_json_is_read_or_refused(messages):
    values = [json.dumps({"id": 1, "time": 1, "label": 0} | message).encode() for message in messages]
    for parse, convert in [
        (decoder.parse_transactions, decoder.transactions),
        (decoder.parse_labels, decoder.labels),
    ]:
        parsed = parse(values)
        good = [i for i, each in enumerate(parsed.content) if not isinstance(each, Unreadable)]
        batch = convert([parsed.content[i] for i in good], [parsed.ids[i] for i in good], parsed.time[good])
        assert len(batch) == len(good)
        assert not any(np.isinf(column).any() for column in getattr(batch, "numbers", {}).values())


def test_poison_leaves_later_scores_finite_and_as_good(payments, tmp_path_factory):
    def precision(poisoned):
        sent, told = streams.transactions(payments), streams.labels(payments)
        values = [
            math.nan,
            math.inf,
            -math.inf,
            1e308,
            -1e308,
            "12",
            "",
            None,
            10**40,
            9e11,
            [1],
            {"a": 1},
            True,
        ]
        for at in range(5_000, 0, -20) if poisoned else ():
            value, row = values[at // 20 % len(values)], sent[at]
            junk = (
                row
                | dict.fromkeys(["amount", "category", "country", f"new{at}"], value)
                | {"id": f"junk{at}"}
            )
            sent.insert(at, junk | {"time": row["time"] + {1_000: 40 * YEAR, 2_000: -40 * YEAR}.get(at, 0)})
            told.insert(
                at, {"id": f"junk{at}", "label": 0, "time": row["time"] + (40 * YEAR if at == 3_000 else DAY)}
            )
        with InProcess(StateSettings(state_dir=tmp_path_factory.mktemp("state"))).running() as service:
            scores = [each["score"] for each in service.feed(sent, told)]
        assert len(scores) == len(sent) and np.isfinite(scores).all()
        assert service.counts["matured"] == service.counts["refresh_failures"] == 0
        assert len(service.detector.featurizer.input_names) < 80
        return average_precision_score(payments.fraud[-10_000:], scores[-10_000:])

    assert precision(poisoned=True) > precision(poisoned=False) - 0.04
