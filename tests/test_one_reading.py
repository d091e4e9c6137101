"""A row reads the same by every way in, whatever shares its batch."""

import csv
import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import Mock, patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_icll.files import open_history
from stream_icll.offline.replay import Replay
from stream_icll.offline.timeline import Timeline
from stream_icll.schema.dicts import DictReader
from stream_icll.schema.encoder import Encoder
from stream_icll.schema.messages import Decoder, Unreadable
from stream_icll.settings import FileSettings, KafkaSettings, Roles

ROLES = Roles(id="id", time=("time",), amount="amount", entity=("card",))
PLAIN = {"id": "other", "time": 1_900_000_000, "amount": 2.5, "card": "c1", "x": 1.5}
LONG_BATCH = 70  # enough for the vectorised shortcuts


def described(batch, row):
    """All that the detector takes from one transaction."""
    return {
        "key": int(batch.key[row]),
        "digest": int(batch.digest[row]),
        "time": float(batch.time[row]),
        "amount": repr(float(batch.amount[row])),
        "entities": batch.entities[row].tolist(),
        "numbers": {k: float(v[row]) for k, v in batch.numbers.items() if not np.isnan(v[row])},
        "categories": {k: int(v[row]) for k, v in batch.categories.items() if v[row]},
    }


def decoded(values, roles=ROLES):
    decoder = Decoder(Encoder(roles, b""), 65_536)
    parsed = decoder.parse_transactions(values)
    assert not any(isinstance(each, Unreadable) for each in parsed.content)
    return decoder.transactions(parsed.content, parsed.ids, parsed.time)


def by_message(rows, roles=ROLES):
    return described(decoded([json.dumps(row).encode() for row in rows], roles), 0)


def replayed(history, roles):
    """The transaction messages that `replay` sends."""
    kafka = KafkaSettings()
    client = Mock()
    topics = dict.fromkeys([kafka.transactions_topic, kafka.labels_topic], Mock(partitions=1))
    with patch("stream_icll.offline.replay.ensure_topics", return_value=topics):
        list(Replay(history, Timeline((0, 0)), roles, kafka).run(client))
    sends = [call.args for call in client.sender().send.call_args_list]
    return [value for topic, sent in sends if topic == kafka.transactions_topic for _, _, value in sent]


def by_file(write, rows, roles=ROLES, **options):
    """The first row as a backtest reads it, which must be how the service reads its replay."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "export")
        write(path, rows)
        with open_history([path], roles, FileSettings(**options), notify=lambda _: None) as history:
            assert not history.set_aside
            (chunk,) = history.chunks()
            columns = {name: chunk.table[name].combine_chunks() for name in history.columns}
            batch = Encoder(history.roles, b"").read(chunk.ids.to_pylist(), chunk.time, columns)
            served = decoded(replayed(history, roles), roles)
    for row in range(len(rows)):
        assert described(served, row) == described(batch, row)
    return described(batch, 0)


def dotted(row, prefix=""):
    flat = {}
    for name, cell in row.items():
        if isinstance(cell, dict):
            flat |= dotted(cell, f"{prefix}{name}.")
        else:
            flat[prefix + name] = json.dumps(cell) if isinstance(cell, list) else cell
    return flat


def write_csv(path, rows):
    rows = list(map(dotted, rows))
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list({name: None for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(rows)


def write_json_lines(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))


def write_parquet(path, rows):
    """A column keeps its type if its cells share one that Parquet has, and is text otherwise."""
    columns = {}
    for name in rows[0]:
        cells = [row[name] for row in rows]
        if len({type(cell) for cell in cells if cell is not None}) == 1:
            with suppress(OverflowError):
                columns[name] = pa.array(cells)
                continue
        flat = [dotted({name: cell}) for cell in cells]
        for key in {key for each in flat for key in each}:
            columns[key] = pa.array([None if each.get(key) is None else str(each[key]) for each in flat])
    pq.write_table(pa.table(columns), path)


def by_library(rows, *, as_frame):
    reader = DictReader()
    reader.admit({"x"})
    if as_frame:
        cells = reader.read_many(pd.DataFrame({"x": column_of([row["x"] for row in rows])}))[0]
    else:
        cells = reader.read_one({"x": rows[0]["x"]})
    numbers = zip(reader.names, cells.numbers.tolist(), strict=True)
    categories = zip(reader.names, cells.categories.tolist(), strict=True)
    return {k: v for k, v in numbers if not np.isnan(v)}, {k: v for k, v in categories if v}


def column_of(cells):
    """Left to itself, pandas would round a long integer beside a float or a gap."""
    return pd.Series(cells, dtype=None if len(set(map(type, cells))) == 1 else object)


def check_every_way_in(row, neighbour, copies):
    expected = by_message([row])
    rows = [row, *[neighbour] * copies]
    assert by_message(rows) == expected
    for write in (write_csv, write_json_lines, write_parquet):
        assert by_file(write, rows) == expected, write.__name__
    expected["numbers"].pop("amount", None)
    if "x.days_ago" in expected["numbers"]:
        return  # the library has no time to count it from
    categories = {
        name: key
        for name, key in expected["categories"].items()
        if not name.endswith((".domain", ".network"))
    }
    for as_frame in (False, True):
        assert by_library(rows, as_frame=as_frame) == (expected["numbers"], categories)


def padded(texts):
    return st.builds(str.format, st.sampled_from(["{}", "{}", " {} ", "'{}'", "' {}'\xa0"]), texts)


missing = st.none() | st.just(float("nan")) | padded(st.sampled_from(["", "N/A", "n/a", "?", "null", "#N/A"]))
integers = st.integers(-200, 200) | st.sampled_from([10**12, 4929000000001234, 2**53 + 1, 2**63, -(10**30)])
# Three decimals could be a thousands mark, which is for a whole file to settle.
floats = st.sampled_from([-0.0, 596.0, 0.1, -12.25, 1e-7, 1 / 3, 1e13, 4929000000001234.0])
written = st.sampled_from(["1,234.50", "1.234,50", "$5", "(5.00)", "1 234,5 €", "5-", "+7", "1e3", "08.30"])
numbers = integers | floats | padded((integers | floats).map(str) | written)
words = padded(
    st.sampled_from(["007", "-007", "00", "TRUE", "inf", "NAN", "10.100.200.250", "'s-Gravenhage", "Café"])
    | st.text("ab1 -$e", max_size=4).map("w{}".format)
)
lists = st.lists(st.sampled_from(["a", "é"]), max_size=2) | st.lists(st.integers(0, 9), max_size=2)
scalars = missing | numbers | words | st.booleans()
times = st.sampled_from([1_700_000_000, 1_700_000_000.1234567, 1_700_000_000_123, 1_700_000_000_123_456_789])
dates = st.sampled_from(
    ["2023-11-14T22:13:20Z", "2023-11-14 22:13:20.123456", "2023-11-14T23:13+01:00", "14-Nov-2023 22:13:20.1"]
)
rows = st.fixed_dictionaries(
    {
        "id": numbers | padded(st.sampled_from(["t1", "007"])),
        "time": times | padded(times.map(str) | dates),
        "amount": missing | numbers | st.just("12.50 USD"),
        "card": scalars | lists,
        "x": scalars
        | st.floats(min_value=1e15)
        | lists
        | st.fixed_dictionaries({"y": words | lists.map(len)}),
    }
)


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(rows, rows, st.sampled_from([1, LONG_BATCH]), st.booleans())
def test_any_row_reads_the_same_by_every_way_in(row, neighbour, copies, alike):
    later = "2030-01-01T00:00:00Z" if isinstance(row["time"], str) else 1_900_000_000
    check_every_way_in(row, (row if alike else neighbour) | {"time": later}, copies)


@pytest.mark.parametrize("copies", [1, LONG_BATCH])
@pytest.mark.parametrize(
    ("name", "cell", "beside"),
    [
        ("card", "N/A", "c1"),
        ("card", 596.0, None),
        ("card", True, "c1"),
        ("card", "'c2'", "c1"),
        ("id", 17.0, "t"),
        ("x", "1,234.50", "2.50"),
        ("x", "1,234.50", "unknown"),
        ("x", 4929000000001234, "n/a"),
        ("x", 4929000000001234, 1.5),
        ("x", "00", "1"),
        ("x", "-007", "1"),
        ("x", ["a"], ["b"]),
        ("x", {"y": 3}, {"y": 4}),
    ],
)
def test_cells_that_are_easily_read_in_two_ways(name, cell, beside, copies):
    check_every_way_in(PLAIN | {"time": 1_700_000_000, name: cell}, PLAIN | {name: beside}, copies)


@pytest.mark.parametrize("copies", [1, LONG_BATCH])
def test_a_boolean_beside_numbers_is_still_no_amount_time_or_id(copies):
    assert by_message([PLAIN | {"amount": True}, *[PLAIN] * copies])["amount"] == "nan"
    decoder = Decoder(Encoder(ROLES, b""), 65_536)
    for name in ("time", "id"):
        messages = [*[PLAIN | {name: 1.5}] * copies, PLAIN | {name: True}]
        parsed = decoder.parse_transactions([json.dumps(each).encode() for each in messages])
        assert isinstance(parsed.content[-1], Unreadable)


@pytest.mark.parametrize("fraud_value", [None, "2"])
def test_a_label_reads_the_same_whatever_shares_its_batch(fraud_value):
    decoder = Decoder(Encoder(replace(ROLES, fraud_value=fraud_value), b""), 65_536)
    labels = [True, False, 1, 0.0, 2, 2.0, 10**400, " 'Yes' ", "N/A", None, "maybe", [1]]
    values = [json.dumps({"id": 1, "label": label}).encode() for label in labels]
    for value in values:
        alone = repr(decoder.parse_labels([value]).content[0])
        for other in values:
            assert repr(decoder.parse_labels([value, *[other] * LONG_BATCH]).content[0]) == alone


def test_a_label_finds_its_transaction_however_the_id_is_written():
    decoder = Decoder(Encoder(ROLES, b""), 65_536)
    parsed = decoder.parse_labels([json.dumps({"id": each, "label": 1}).encode() for each in (17, " 17.0")])
    keys = decoder.labels(parsed.content, parsed.ids, parsed.time).key
    assert set(keys.tolist()) == {by_message([PLAIN | {"id": "'17'"}])["key"]}


@pytest.mark.parametrize("stray", ["3", "unknown"])
@pytest.mark.parametrize(
    ("cell", "beside", "options", "number"),
    [
        ("1.234", "2,5", {}, 1234),
        ("1,234", "2.5", {}, 1234),
        ("1,250", "2,5", {}, 1.25),
        ("1.234", "2.5", {"decimal": ","}, 1234),
    ],
)
def test_a_files_decimal_mark_reaches_the_service(cell, beside, options, number, stray):
    rows = [PLAIN | {"x": x} for x in [cell, *[beside] * LONG_BATCH, stray]]
    assert by_file(write_csv, rows, **options) == by_message([PLAIN | {"x": number}])


def test_a_files_day_order_reaches_the_service():
    rows = [PLAIN | {"time": time} for time in ["01/02/2024 10:00:00.1", *["13/02/2024 10:00"] * LONG_BATCH]]
    assert by_file(write_csv, rows) == by_message([PLAIN | {"time": "2024-02-01T10:00:00.1Z"}])


@pytest.mark.parametrize("unit", ["s", "ms", "h", "d"])
def test_replayed_times_keep_their_last_bit(unit):
    rows = [
        PLAIN | {"time": time} for time in np.sort(np.random.default_rng(0).uniform(0, 9e3, 300)).tolist()
    ]
    roles = replace(ROLES, time_unit=unit)
    assert by_file(write_csv, rows, roles) == by_message(rows, roles)
