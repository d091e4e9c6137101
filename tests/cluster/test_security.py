"""TLS, logins and ACLs: the least that works, and what is said when something is missing."""

import re
import time
from pathlib import Path

import pytest

from tests.rig import kafka_options, run, security, until
from tests.streams import FLAGS

MANUAL = Path(__file__).parents[2] / "docs/kafka.md"


@pytest.fixture(scope="module")
def secured(java):
    with security.secured_kafka() as started:
        yield started


@pytest.fixture
def cluster(secured):
    return secured.cluster


def grant(secured, topics, command, leaving_out=()):
    """The ACLs that the manual lists for a command, to a user named after the group."""
    rows = re.findall(rf"^\| `{command}` \| (\w+) \| (topic|group)s? (.*) \|$", MANUAL.read_text(), re.M)
    assert rows
    for operation, kind, listed in rows:
        names = [name for name in re.findall("`(.*?)`", listed) if name not in leaving_out]
        resources = [topics.prefix if kind == "group" else getattr(topics, name) for name in names]
        if resources:
            secured.allow(topics.prefix, operation, kind, *resources)


def tls(secured, client, trusted=True):
    authority = "ssl_ca_location" if client == "confluent" else "ssl_cafile"
    trust = {authority: secured.certificate} if trusted else {}
    return ["--bootstrap", secured.address, *kafka_options(security_protocol="SASL_SSL", **trust)]


def scram(client, user, password="hunter2"):
    prefix = "sasl" if client == "confluent" else "sasl_plain"
    login = {f"{prefix}_username": user, f"{prefix}_password": password}
    return kafka_options(sasl_mechanism="SCRAM-SHA-512", **login)


def oauth(url, user, secret="hunter2"):
    return kafka_options(
        sasl_mechanism="OAUTHBEARER",
        sasl_oauthbearer_method="oidc",
        sasl_oauthbearer_token_endpoint_url=url,
        sasl_oauthbearer_client_id=user,
        sasl_oauthbearer_client_secret=secret,
        sasl_oauthbearer_scope="kafka",
    )


def test_the_manuals_acls_are_enough_over_scram_and_tls(secured, deployment, client, topics, tmp_path):
    secured.cluster.create(topics.every)
    secured.add_user(topics.prefix, "hunter2")
    grant(secured, topics, "serve")
    login = [*tls(secured, client), *scram(client, topics.prefix)]
    with deployment.serve(*login) as service:
        deployment.send(0, 500)
        secured.cluster.send(topics.transactions, [b"{broken"])
        secured.cluster.read(topics.dead_letters, len)
        deployment.finish(service, deployment.payments[:500])
        assert "hunter2" not in service.log() and "ERROR" not in service.log()
    assert secured.cluster.committed(topics.prefix, topics.transactions) == 502

    grant(secured, topics, "replay")
    deployment.payments[:50].to_csv(tmp_path / "few.csv", index=False)
    sent = run(
        "replay", tmp_path / "few.csv", *topics.flags(secured.cluster), "--client", client, *FLAGS, *login
    )
    assert sent.stdout == "Sent 50 transactions and 50 labels\n"


def test_each_missing_right_is_named_and_waited_for(secured, deployment, client, topics):
    user = topics.prefix
    secured.cluster.create([topic for topic in topics.every if topic != topics.drift])
    secured.add_user(user, "hunter2")
    grant(secured, topics, "serve", leaving_out=("labels", "scores", "stream-icll"))
    secured.allow(user, "describe", "topic", topics.scores)
    deployment.send(0, 100)
    with deployment.serve(*tls(secured, client), *scram(client, user)) as service:
        service.says(f"Not authorized to describe topic {topics.labels}")
        secured.allow(user, "read", "topic", topics.labels)
        service.says(f"Topic {topics.drift} is missing and cannot be created")
        secured.cluster.create([topics.drift])
        until(lambda: re.search("group ?authorization ?failed", service.log(), re.I))
        secured.allow(user, "read", "group", topics.prefix)
        service.says(f"Kafka did not accept a message for {topics.scores}")
        secured.allow(user, "write", "topic", topics.scores)
        deployment.finish(service, deployment.payments[:100])


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ("certificate", "certificate verify failed"),
        ("password", "invalid credentials|refuses a login"),
        ("secret", "OAuth token|OAUTHBEARER token"),
    ],
)
def test_a_failed_connection_says_why(secured, topics, client, payments, tmp_path, mistake, cause):
    secured.add_user(topics.prefix, "another")
    payments[:50].to_csv(tmp_path / "few.csv", index=False)
    with security.token_endpoint("another") as (url, _):
        login = oauth(url, topics.prefix) if mistake == "secret" else scram(client, topics.prefix)
        connection = tls(secured, client, trusted=mistake != "certificate")
        failed = run("replay", tmp_path / "few.csv", "--client", client, *FLAGS, *connection, *login)
    assert failed.returncode == 1 and re.search(cause, failed.stderr) and "hunter2" not in failed.stderr


def test_oauth_tokens_are_fetched_and_renewed(secured, deployment, client, topics):
    secured.cluster.create(topics.every)
    grant(secured, topics, "serve")
    with (
        security.token_endpoint("hunter2", seconds=4) as (url, granted),
        deployment.serve(*tls(secured, client), *oauth(url, topics.prefix)) as service,
    ):
        until(service.is_ready)
        time.sleep(5)  # the first token is of no more use to a new connection, such as the next to a leader
        with secured.cluster.admin() as admin:
            admin.create_partitions({topics.labels: 2})
        service.says("Reading", 2)
        deployment.send(0, 100)
        deployment.finish(service, deployment.payments[:100])
    assert len(granted) > 1 and set(granted) == {"grant_type=client_credentials&scope=kafka"}
