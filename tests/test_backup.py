"""A backup that is taken beside a running service, and its restore."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from stream_icll.errors import UserError
from stream_icll.settings import StateSettings
from stream_icll.state import backup, checkpointer
from tests import streams
from tests.streams import InProcess, command


@pytest.mark.parametrize("into", ["sqlite", "postgresql"])
def test_a_restored_service_loses_and_repeats_nothing(
    state, into, payments, tmp_path_factory, request, monkeypatch
):
    monkeypatch.setattr(checkpointer, "REST", 0)
    copy = tmp_path_factory.mktemp("backups") / "monday"
    rows = payments[:10_000]
    with InProcess(state).running() as service, ThreadPoolExecutor(1) as thread:
        service.feed(streams.transactions(rows[:5_000]), streams.labels(rows[:5_000]))
        traffic = thread.submit(
            service.feed, streams.transactions(rows[5_000:]), streams.labels(rows[5_000:])
        )
        assert "not in it" in command("backup", copy, state=state)
        traffic.result()
        key = state.hash_key or (state.state_dir / "hash.key").read_text()

    if into == "sqlite":
        target = StateSettings(state_dir=tmp_path_factory.mktemp("restored"), hash_key=key)
    else:
        target = StateSettings(
            state_url=streams.new_database(request.getfixturevalue("postgres_server")), hash_key=key
        )
    with pytest.raises(UserError, match="hash key"):
        command("restore", copy, "--hash-key", "another", state=target)
    command("restore", copy, "--hash-key", key, state=target)

    later = payments[10_000:12_000]
    with InProcess(target, service.broker).running() as restored:
        restored.feed(streams.transactions(later))
        assert not restored.detector.model.warming_up
    model = restored.detector.model
    assert (model.rows, model.labels, model.fraud_labels) == (12_000, 10_000, rows.fraud.sum())
    assert restored.counts["redelivered"] == 0


@pytest.fixture
def trained(tmp_path, payments):
    state = StateSettings(state_dir=tmp_path / "state")
    streams.backtest(payments[:4_000], tmp_path, state=state)
    return state


def test_a_restore_takes_the_key_from_its_directory(trained, tmp_path):
    command("backup", tmp_path / "copy", state=trained)
    target = StateSettings(state_dir=tmp_path / "new")
    with pytest.raises(UserError, match=r"put its hash\.key back"):
        command("restore", tmp_path / "copy", state=target)
    shutil.copy(trained.state_dir / "hash.key", target.state_dir)
    command("restore", tmp_path / "copy", state=target)
    assert streams.remembered(target.state_dir) == streams.remembered(trained.state_dir)


def test_nothing_is_overwritten(trained, tmp_path):
    command("backup", tmp_path / "copy", state=trained)
    for action, directory in [("backup", "copy"), ("restore", "copy"), ("backup", "state")]:
        with pytest.raises(UserError, match=r"needs an empty state|is the state itself"):
            command(action, tmp_path / directory, state=trained)
    assert streams.remembered(trained.state_dir)[0] == 4_000


def test_an_interrupted_backup_is_not_restored_and_can_be_run_again(trained, tmp_path, monkeypatch):
    with monkeypatch.context() as interrupted, pytest.raises(ZeroDivisionError):
        interrupted.setattr(backup, "_copy_table", lambda *_: 1 / 0)
        command("backup", tmp_path / "copy", state=trained)
    with pytest.raises(UserError, match="backup that has not finished"):
        command("restore", tmp_path / "copy", state=StateSettings(state_dir=tmp_path / "new"))
    assert "Backed up" in command("backup", tmp_path / "copy", state=trained)
