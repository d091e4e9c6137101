"""What is stored and shown of people, and erasing it."""

import json
import logging
import sqlite3
import stat
import tarfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import psycopg
import pyarrow as pa
import pytest

from stream_icll.errors import UserError
from stream_icll.hashing import pair_keys
from stream_icll.settings import StateSettings
from stream_icll.state import checkpointer, versions
from stream_icll.state.compression import decompress
from stream_icll.state.formats import FORMAT
from stream_icll.state.hash_key import agree_key
from stream_icll.state.storage import open_storage, sole_use
from stream_icll.web.pages import ASSETS
from stream_icll.web.server import serve_http
from tests import rig, streams
from tests.streams import FLAGS, InProcess, command

PLANTED = [b"49290000", b"mallory", b"example.org", b"7294816", b"7,294,816"]
ZSTANDARD = b"\x28\xb5\x2f\xfd"


@pytest.fixture(scope="module")
def personal(payments):
    """The frauds share an address and an account number, so that those are among the reasons."""
    rows = payments[:8_000]
    telling = (rows.fraud == 1) & (np.arange(len(rows)) % 2 == 0)
    by_account = (rows.fraud == 1) & ~telling
    return rows.assign(
        email=np.where(telling, "mallory@example.org", rows.card.str[-1:] + "@example.org"),
        account=np.where(by_account, 7_294_816, 1_000_000 + rows.index % 50),
    )


def stored_bytes(state):
    """All that a copy of the disk, or a dump of the database, would give. The key file is not part of either."""
    if state.state_dir:
        content = [path.read_bytes() for path in state.state_dir.iterdir() if path.name != "hash.key"]
        database = sqlite3.connect(state.state_dir / "state.sqlite")
        tables = "SELECT name FROM sqlite_master WHERE type = 'table'"
    else:
        content = []
        database = psycopg.connect(state.state_url)
        tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
    with closing(database):
        for (table,) in database.execute(tables).fetchall():
            content += [readable(cell) for row in database.execute(f"SELECT * FROM {table}") for cell in row]
    return b"\0".join(content)


def readable(cell):
    if not isinstance(cell, bytes):
        return str(cell).encode()
    return decompress(cell, FORMAT) if cell[4:8] == ZSTANDARD else cell


def test_only_segments_are_stored_or_shown_by_value(state, personal, caplog, tmp_path_factory):
    backup = tmp_path_factory.mktemp("backup")
    with caplog.at_level(logging.DEBUG, "stream_icll"), InProcess(state).running() as service:
        service.live(streams.transactions(personal), streams.labels(personal), every=streams.DAY)
        scores = service.published("scores")
        with serve_http(
            "127.0.0.1:0", service.service.monitor, service.service.metrics, service.service.records
        ) as url:
            pages = b"".join(
                urllib.request.urlopen(url + path).read() for path in [*ASSETS, "/api/dashboard", "/metrics"]
            )
    command("backup", backup, state=state)

    reasons = " ".join(reason["text"] for score in scores for reason in score.get("reasons", []))
    assert "this email" in reasons and "account" in reasons
    key = (state.hash_key or (state.state_dir / "hash.key").read_text()).encode()
    everything = [
        stored_bytes(state),
        b"".join(path.read_bytes() for path in backup.iterdir()),
        pages,
        json.dumps(scores).encode(),
        caplog.text.encode(),
    ]
    assert b"this email" in everything[0] and b"this email" in pages
    assert [
        (at, value) for at, text in enumerate(everything) for value in [*PLANTED, key] if value in text
    ] == []


def test_a_backtest_shows_segments_and_no_other_category(personal, tmp_path):
    personal.assign(country=np.where(personal.fraud, "XX", "NL")).to_csv(tmp_path / "in.csv", index=False)
    outputs = ["--scores", tmp_path / "scores.csv", "--report", tmp_path / "report.html"]
    rig.run(
        "backtest",
        tmp_path / "in.csv",
        *FLAGS,
        "--segment",
        "country",
        "--keep",
        "country",
        *outputs,
        check=True,
    )
    for path in outputs[1::2]:
        assert b"XX" in path.read_bytes() and not [value for value in PLANTED if value in path.read_bytes()]


def test_the_key_is_in_a_file_that_only_its_owner_can_read(tmp_path, payments):
    state = StateSettings(state_dir=tmp_path / "state")
    with sole_use(state.state_dir), InProcess(state).running() as service:
        service.feed(streams.transactions(payments[:100]))
    paths = [state.state_dir, *state.state_dir.iterdir()]
    assert {stat.S_IMODE(path.stat().st_mode) & 0o77 for path in paths} == {0}

    key = (state.state_dir / "hash.key").read_text()
    (state.state_dir / "hash.key").unlink()
    with pytest.raises(UserError, match="set STREAM_ICLL_HASH_KEY to it, or put its hash"):
        InProcess(state).service.run()
    with InProcess(replace(state, hash_key=key), service.broker).running() as again:
        assert again.detector.model.rows == 100
    assert not (state.state_dir / "hash.key").exists()


def test_a_new_shared_state_asks_for_a_key(database_url):
    with pytest.raises(UserError, match="Set STREAM_ICLL_HASH_KEY"):
        InProcess(StateSettings(state_url=database_url)).service.run()


def test_a_key_that_the_release_stored_is_taken_out(state, caplog):
    key = "f00d" * 16
    with open_storage(state) as storage:
        with storage.database.transaction(), storage.metadata.amended() as metadata:
            metadata.key = key
        secret = agree_key(storage, None)
        if state.state_url:
            assert "Set STREAM_ICLL_HASH_KEY" in caplog.text and key not in caplog.text
            assert agree_key(storage, key) == secret
        else:
            assert agree_key(storage, None) == secret
        assert key.encode() not in stored_bytes(state)


def test_values_that_the_release_stored_are_taken_out(tmp_path):
    with tarfile.open(Path(__file__).parent / "states/format2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    state = StateSettings(state_dir=tmp_path / "sqlite-stopped", hash_key="fixture")
    assert b"category 'digital'" in stored_bytes(state)
    assert "Erased" in command("forget", "--entity", "merchant=m5", "--hash-key", "fixture", state=state)
    with InProcess(state, kafka=streams.KafkaSettings(skip_lost_offsets=True)).running():
        pass
    assert b"category 'digital'" not in stored_bytes(state) and b"this category" in stored_bytes(state)


def test_forget_erases_an_entity_beside_a_running_service(state, payments, monkeypatch):
    monkeypatch.setattr(checkpointer, "REST", 0)
    rows = payments[:10_000]
    card = rows.card[rows.fraud == 1].iloc[3]
    own = rows[rows.card == card]
    others = payments[10_000:14_000].query("card != @card")
    spans = {"maturity": streams.DAY, "retention": 5 * streams.DAY}
    with InProcess(state, **spans).running() as first:
        first.feed(streams.transactions(rows), streams.labels(rows))
    encoder = first.service.processor.encoder
    hashed = encoder.entity("card", pa.array(own.card))
    traces = [*hashed[:1], *pair_keys(hashed, encoder.entity("merchant", pa.array(own.merchant)))]
    stored = stored_bytes(state)
    assert all(trace.tobytes() in stored for trace in traces)

    with InProcess(state, first.broker, **spans).running() as service:
        with ThreadPoolExecutor(1) as thread:
            traffic = thread.submit(service.live, streams.transactions(others), streams.labels(others))
            assert json.loads(command("forget", "--entity", f"card={card}", "--json", state=state))["history"]
            traffic.result()
        service.until(lambda: service.detector.featurizer.entities.histories.table.find(hashed[:1])[0] < 0)
        service.feed(labels=[{"id": own.id.iloc[-1], "label": 1}])
    stored = stored_bytes(state)
    assert not [trace for trace in traces if trace.tobytes() in stored]
    assert "Nothing was stored" in command("forget", "--entity", f"card={card}", state=state)

    with open_storage(state) as storage:
        versions.roll_back(storage, versions.kept_versions(storage)[0].version)
        detector = streams.recovered(storage).detector
    assert detector.model.rows == len(rows) + len(others)
    assert (
        detector.featurizer.entities.histories.table.size
        == len({*rows.card, *rows.merchant, *others.card}) - 1
    )


@pytest.mark.parametrize("subject", ["4929000000001234", "pan=4929000000001234", "card="])
def test_forget_names_the_entities_and_repeats_no_value(tmp_path, payments, subject):
    state = StateSettings(state_dir=tmp_path)
    with InProcess(state).running() as service:
        service.feed(streams.transactions(payments[:10]))
    with pytest.raises(UserError, match=r"^Write --entity COL=VALUE, .*: card, merchant$"):
        command("forget", "--entity", subject, state=state)
