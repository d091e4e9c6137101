"""Messages as Kafka Connect and Debezium write them."""

import base64
import json
import logging
import random
from dataclasses import replace

import numpy as np
import pytest

from stream_icll.errors import UserError
from stream_icll.files import open_history
from stream_icll.schema.encoder import Encoder
from stream_icll.schema.envelopes import unwrap
from stream_icll.schema.labels import Status
from stream_icll.schema.messages import Decoder, Said, Unreadable
from stream_icll.schema.numbers import read_amount
from stream_icll.settings import FileSettings, Roles, StateSettings
from stream_icll.simulator import ROLES
from tests import streams
from tests.streams import InProcess

DECIMAL = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
ROW = {
    "type": "struct",
    "name": "db.payments.Value",
    "fields": [
        {"field": "id", "type": "string"},
        {"field": "time", "type": "int64", "name": "io.debezium.time.MicroTimestamp"},
        {"field": "amount"} | DECIMAL,
    ],
}
ENVELOPE = {"type": "struct", "fields": [ROW | {"field": "before"}, ROW | {"field": "after"}]}


def unscaled(cents):
    return base64.b64encode(cents.to_bytes(cents.bit_length() // 8 + 1, "big", signed=True)).decode()


def as_connect(row):
    return row | {"time": row["time"] * 10**6, "amount": unscaled(round(row["amount"] * 100))}


def event(row, op="c", at=1_800_000_000_000):
    return {"before": None, "after": row, "source": {"lsn": random.random()}, "op": op, "ts_ms": at}


WRAPPINGS = {
    "a schema": lambda row: {"schema": ROW, "payload": as_connect(row)},
    "an event": event,
    "both": lambda row: {"schema": ENVELOPE, "payload": event(as_connect(row))},
    "no schema": lambda row: {"schema": None, "payload": event(row, "r")},
    "a flattened event": lambda row: row | {"__op": "c", "__deleted": "false", "__source_ts_ms": 5},
    "a document": lambda row: event(json.dumps(row)),
}


def decoded(messages, roles=ROLES):
    decoder = Decoder(Encoder(roles, b""), 65_536)
    parsed = decoder.parse_transactions([json.dumps(each).encode() for each in messages])
    return decoder.transactions(parsed.content, parsed.ids, parsed.time)


def history(folder, messages, roles=Roles()):  # noqa: B008
    (folder / "topic.jsonl").write_text("\n".join(map(json.dumps, messages)))
    told = []
    with open_history([folder / "topic.jsonl"], roles, FileSettings(), notify=told.append) as opened:
        (chunk,) = opened.chunks()
    return chunk, "\n".join(told)


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_a_wrapped_row_is_the_row(payments, tmp_path, wrapping):
    rows = streams.transactions(payments[:100])
    wrapped = list(map(WRAPPINGS[wrapping], rows))
    assert np.array_equal(decoded(wrapped).digest, decoded(rows).digest)
    plain, unwrapped = (history(tmp_path, messages)[0] for messages in (rows, wrapped))
    assert (unwrapped.ids, unwrapped.table, unwrapped.time.tolist()) == (
        plain.ids,
        plain.table,
        plain.time.tolist(),
    )


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("org.apache.kafka.connect.data.Decimal", unscaled(-12_345), -123.45),
        ("org.apache.kafka.connect.data.Decimal", 7.5, 7.5),
        ("org.apache.kafka.connect.data.Decimal", "not base64", "not base64"),
        (
            "io.debezium.data.VariableScaleDecimal",
            {"scale": 0, "value": unscaled(4 * 10**18 + 1)},
            4 * 10**18 + 1,
        ),
        ("org.apache.kafka.connect.data.Timestamp", 86_400_500, "1970-01-02T00:00:00.500000+00:00"),
        ("io.debezium.time.NanoTimestamp", 10**9, "1970-01-01T00:00:01+00:00"),
        ("io.debezium.time.Timestamp", 10**30, 10**30),
        ("io.debezium.time.Date", 20_454, "2026-01-01"),
        ("io.debezium.time.MicroTime", 3_600 * 10**6, "01:00:00"),
    ],
)
def test_a_value_is_decoded_by_its_schema(name, value, expected):
    schema = {"type": "struct", "fields": [DECIMAL | {"field": "x", "name": name}]}
    assert unwrap({"schema": schema, "payload": {"x": value}}).fields == {"x": expected}


@pytest.mark.parametrize(
    "row",
    [{"op": "c", "id": 1}, {"op": "u", "after": 5}, {"schema": 1, "payload": "text"}, {"payload": {"a": 1}}],
)
def test_fields_that_only_have_those_names_are_left_alone(row):
    assert unwrap(row).fields == row


def test_updates_and_deletes_are_no_new_payments_and_no_errors(payments, tmp_path):
    rows = streams.transactions(payments[:30])
    settled = [event(row | {"amount": 1.0, "settled": True}, "u") for row in rows]
    deleted = [{"before": rows[0], "after": None, "op": "d"}, None, {"schema": None, "payload": None}]
    disputes = [
        event({"id": 900 + at, "payment": row["id"], "opened": row["time"]})
        for at, row in enumerate(rows[:5])
    ]
    roles = replace(ROLES, label_field=("id=payment", "time=opened", "label="))
    with InProcess(StateSettings(state_dir=tmp_path), roles=roles).running() as service:
        first = service.feed([*map(event, rows[:20]), *settled[:3]])
        later = service.feed([*settled[3:], *deleted], [*disputes, *deleted])
        assert first[20:] + later[:17] == first[:20]
        counts = [
            service.counts[name]
            for name in ("transactions", "updates", "deletes", "dead_letters", "reused_ids")
        ]
        assert counts == [30, 20, 6, 0, 0]
    assert streams.remembered(tmp_path) == (30, 5, 5)


def test_in_a_file_an_update_brings_only_its_label_and_only_from_then(payments, tmp_path):
    rows = payments[:30].assign(fraud=0).to_dict("records")
    later = rows[-1]["time"] + 500
    updates = [
        event(rows[3] | {"fraud": fraud, "amount": 1.0}, "u", (later + at) * 1000)
        for at, fraud in enumerate([0, 1, 1])
    ]
    chunk, told = history(
        tmp_path, [*map(event, rows[:-1]), *updates, event(rows[-1], "u"), event(None, "d"), None]
    )
    assert chunk.table["amount"].to_pylist() == [row["amount"] for row in rows]
    assert (np.flatnonzero(chunk.fraud).tolist(), chunk.known[3]) == ([3], later + 1)
    assert np.isnan(np.delete(chunk.known, 3)).all()
    assert "3 updates" in told
    assert "2 delete events" in told


def test_a_decimal_without_its_schema_is_never_a_number(payments, tmp_path, caplog):
    assert np.isnan([read_amount(unscaled(cents)) for cents in range(0, 3_000_000, 37)]).all()
    assert [read_amount(text) for text in ("USD 9", "EUR12.50", "USD1250")] == [9, 12.5, 1_250]
    rows = list(map(as_connect, streams.transactions(payments[:30])))
    with pytest.raises(UserError, match=r"decimal\.handling\.mode"):
        history(tmp_path, rows)
    with caplog.at_level(logging.ERROR):
        assert np.isnan(decoded(rows).amount).all()
    assert "decimal.handling.mode" in caplog.text


@pytest.mark.parametrize(
    ("roles", "label", "expected"),
    [
        (Roles(id="payment", label="is_fraud"), {"payment": 7, "is_fraud": "no"}, Status.LEGITIMATE),
        (
            Roles(label_field=("label=result",), unknown_value="open"),
            {"id": 7, "result": "Open"},
            Status.VOID,
        ),
        (Roles(label_field=("id=payment", "label=")), {"id": 7, "outcome": "declined"}, Status.DECLINED),
        (Roles(label_field=("id=payment",)), {"id": 1, "payment": None, "label": 1}, None),
    ],
)
def test_labels_can_have_the_users_own_names(roles, label, expected):
    parsed = Decoder(Encoder(roles, b""), 1_000).parse_labels([json.dumps(label).encode()])
    if expected is None:
        assert isinstance(parsed.content[0], Unreadable)
    else:
        assert (parsed.ids, parsed.content) == (["7"], [Said(expected, 0)])


def test_a_prefix_or_a_nested_object_can_be_ignored(payments, tmp_path):
    rows = streams.transactions(payments[:30])
    noisy = [row | {"meta": {"offset": at}, "tmp_a": 1, "tmp_b": "x"} for at, row in enumerate(rows)]
    roles = replace(ROLES, label=None, ignore=("meta", "tmp*"))
    assert np.array_equal(decoded(noisy, roles).digest, decoded(rows).digest)
    assert history(tmp_path, noisy, roles)[0].table == history(tmp_path, rows)[0].table
