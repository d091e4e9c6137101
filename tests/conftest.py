import os
import secrets

import pytest

from tests import rig, streams
from tests.deployment import Deployment, Topics
from tests.rig import brokers


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI a skip is a failure: it would mean that a program went missing, and its tests with it."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"Nothing may skip in CI. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def java():
    if not brokers.is_available():
        pytest.skip(brokers.INSTALL)


@pytest.fixture(scope="session")
def cluster(request):
    """Shared by the tests that leave a cluster as they found it."""
    if address := os.environ.get("STREAM_ICLL_TEST_BOOTSTRAP"):
        yield rig.Cluster(address)
        return
    request.getfixturevalue("java")
    with rig.apache_kafka() as started:
        yield started


@pytest.fixture
def own_cluster(java):
    """For a test that needs the default topic names, or harms its broker."""
    with rig.apache_kafka() as started:
        yield started


@pytest.fixture(params=["kafka-python", "confluent"])
def client(request):
    return request.param


@pytest.fixture
def topics():
    return Topics(f"test-{secrets.token_hex(4)}")


@pytest.fixture
def deployment(cluster, topics, client, tmp_path, payments):
    return Deployment(cluster, topics, client, tmp_path / "state", payments)


@pytest.fixture(scope="session")
def postgres_server():
    if not rig.find_postgres():
        pytest.skip("PostgreSQL is not installed")
    with rig.postgres() as url:
        yield url


@pytest.fixture
def database_url(postgres_server, monkeypatch):
    monkeypatch.setenv("STREAM_ICLL_HASH_KEY", streams.HASH_KEY)
    return streams.new_database(postgres_server)


@pytest.fixture(params=["sqlite", "postgresql"])
def state(request, tmp_path):
    from stream_icll.settings import StateSettings

    if request.param == "sqlite":
        return StateSettings(state_dir=tmp_path)
    return streams.shared_state(request.getfixturevalue("database_url"))


@pytest.fixture(scope="session")
def payments():
    return streams.payments()


@pytest.fixture(scope="session")
def payments_file(payments, tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "payments.csv"
    payments.to_csv(path, index=False)
    return path
