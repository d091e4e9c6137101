import os
import secrets
from dataclasses import dataclass

import pytest

from tests import rig, streams


@pytest.fixture(scope="session")
def cluster():
    if address := os.environ.get("STREAM_ICLL_TEST_BOOTSTRAP"):
        yield rig.Cluster(address)
    else:
        with rig.tansu() as started:
            yield started


@dataclass
class Topics:
    """Names that no other test uses, so that tests can share a cluster."""

    prefix: str

    def __getattr__(self, name):
        return f"{self.prefix}-{name.replace('_', '-')}"

    def flags(self, cluster):
        names = ("transactions", "labels", "scores", "dead-letters", "drift")
        topics = [word for name in names for word in (f"--{name}-topic", getattr(self, name))]
        return ["--bootstrap", cluster.address, "--group", self.prefix, *topics]


@pytest.fixture
def topics():
    return Topics(f"test-{secrets.token_hex(4)}")


@pytest.fixture(scope="session")
def postgres_server():
    if not rig.find_postgres():
        pytest.skip("PostgreSQL is not installed")
    with rig.postgres() as url:
        yield url


@pytest.fixture
def database_url(postgres_server):
    import psycopg

    name = f"test_{secrets.token_hex(4)}"
    with psycopg.connect(postgres_server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return postgres_server.removesuffix("postgres") + name


@pytest.fixture(params=["sqlite", "postgresql"])
def state(request, tmp_path):
    from stream_icll.settings import StateSettings

    if request.param == "sqlite":
        return StateSettings(state_dir=tmp_path)
    return StateSettings(state_url=request.getfixturevalue("database_url"))


@pytest.fixture(scope="session")
def payments():
    return streams.payments()


@pytest.fixture(scope="session")
def payments_file(payments, tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "payments.csv"
    payments.to_csv(path, index=False)
    return path
