"""Deciding at checkout, through a real server."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import jsonschema
import openapi_spec_validator
import pytest

from stream_icll.errors import BrokerError, StorageError, UserError
from stream_icll.settings import AlertSettings, StateSettings
from stream_icll.state.journal import Journal
from stream_icll.web import api, batching, server
from stream_icll.web.server import serve_http
from tests import rig, streams
from tests.checkout import TOKEN, Caller, Checkout, call, dashboard
from tests.rig import until

RULES = """
[[rule]]
name = "watched"
when = "amount > 0"
action = "review"
shadow = true

[[rule]]
name = "huge"
when = "amount > 1000000"
action = "block"
"""


def payment(id_, time=1_767_225_600, **fields):
    return {"id": id_, "time": time, "amount": 12.5, "card": "c1", "merchant": "m1"} | fields


@pytest.fixture
def local(tmp_path):
    return StateSettings(state_dir=tmp_path)


@pytest.fixture(scope="module")
def trained(payments, tmp_path_factory):
    """It has had all its transactions and labels over HTTP, and no broker."""
    folder = tmp_path_factory.mktemp("trained")
    (folder / "rules.toml").write_text(RULES)
    rows = payments[:8_000]
    state = StateSettings(state_dir=folder)
    with Checkout(state, alerts=AlertSettings(rules=folder / "rules.toml")).running() as service:
        service.rows = rows
        service.scores = service.learn(rows, streams.labels(rows))
        service.now = int(rows.time.max())
        yield service


def test_it_learns_and_alerts_without_a_broker(trained):
    assert [each["id"] for each in trained.scores] == trained.rows.id.tolist()
    late = trained.rows.assign(alert=[each["alert"] for each in trained.scores])[5_000:]
    assert late.fraud[late.alert].mean() > 0.7
    assert late.alert[late.fraud == 1].mean() > 0.5


def test_a_retry_gets_the_same_answer_although_the_model_has_moved_on(trained):
    first = next(at for at, each in enumerate(trained.scores) if each["alert"])
    before = trained.counts["transactions"]
    assert trained.scores[first]["model_version"] < trained.detector.model.version
    again = streams.transactions(trained.rows[first : first + 300])
    assert trained.score(again[0]) == trained.scores[first]
    assert trained.score(again) == trained.scores[first : first + 300]
    assert trained.counts["transactions"] == before


def test_requests_that_come_at_once_each_get_their_own_answer(trained):
    def ask(number):
        if number % 5 == 0:
            return trained.call(
                "/v1/transactions", [payment(f"x{number}", trained.now), {"id": "no time"}]
            ).status
        return trained.score(payment(f"at-once-{number % 32}", trained.now))

    before = trained.counts["transactions"]
    with ThreadPoolExecutor(16) as callers:
        answers = list(callers.map(ask, range(160)))
    assert set(answers[::5]) == {400}
    good = {number: answer for number, answer in enumerate(answers) if number % 5}
    assert all(answer["id"] == f"at-once-{number % 32}" for number, answer in good.items())
    assert len({json.dumps(answer) for answer in good.values()}) == 32
    assert trained.counts["transactions"] == before + 32


def test_an_explanation_has_the_score_as_it_was_given_and_what_became_of_it(trained):
    score = next(
        each
        for each, fraud in zip(trained.scores, trained.rows.fraud, strict=True)
        if each["alert"] and fraud
    )
    told = trained.explain(score["id"])
    assert {name: told[name] for name in score if name != "time"} == {
        n: score[n] for n in score if n != "time"
    }
    assert (told["outcome"], told["outcome_source"], told["outcome_pending"]) == (
        "fraud",
        "chargeback",
        False,
    )
    assert told["shadow_rules"] == ["watched"]

    state = trained.service.state
    assert json.loads(streams.command("explain", score["id"], "--json", state=state)) == told
    text = streams.command("explain", score["id"], state=state)
    assert all(
        part in text for part in ("review, by its score", score["reasons"][0]["text"], "said by chargeback")
    )
    assert (
        streams.command("explain", score["id"], "--api-url", trained.url, "--api-token", TOKEN, state=state)
        == text
    )
    with pytest.raises(UserError, match="No transaction with this id"):
        streams.command("explain", "never", state=state)


def test_an_explanation_names_the_rule_and_shows_a_label_that_has_only_just_come(trained):
    awkward = "a/b c?é%"
    assert trained.score(payment(awkward, trained.now, amount=2e6))["rule"] == "huge"
    told = trained.explain(quote(awkward, safe=""))
    assert (told["decision"], told["rule"], told["outcome"]) == ("block", "huge", "declined")

    trained.label({"id": awkward, "label": False, "source": "review"})
    told = trained.explain(quote(awkward, safe=""))
    assert (told["outcome"], told["outcome_source"], told["outcome_pending"]) == (
        "legitimate",
        "review",
        True,
    )

    trained.score(payment(awkward, trained.now, amount=3))
    told = trained.explain(quote(awkward, safe=""))
    assert [each["amount"] for each in (told, *told["earlier"])] == [3, 2e6]


def test_the_description_is_valid_and_true(trained):
    description = trained.call("/openapi.json", token=None).content
    openapi_spec_validator.validate(description)

    def check(path, method, response):
        described = description["paths"][path][method]["responses"][str(response.status)]
        jsonschema.validate(
            response.content, description | described["content"]["application/json"]["schema"]
        )

    alert = next(
        row
        for row, each in zip(streams.transactions(trained.rows), trained.scores, strict=True)
        if each["alert"]
    )
    for body in (alert, [alert, payment("described", trained.now)], {}):
        check("/v1/transactions", "post", trained.call("/v1/transactions", body))
    for id_ in (alert["id"], "described", "never"):
        check("/v1/transactions/{id}", "get", trained.call(f"/v1/transactions/{id_}"))
    check("/v1/labels", "post", trained.call("/v1/labels", {"id": "described", "outcome": "declined"}))
    check("/v1/labels/usual-day", "get", trained.call("/v1/labels/usual-day"))


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("transactions", b"", 400, "JSON object"),
        ("transactions", b"id=1&time=2", 400, "JSON object"),
        ("transactions", b'{"id": 1, "time": ', 400, "not valid JSON"),
        ("transactions", b'{"id": "\xff", "time": 1}', 400, "UTF-8"),
        ("transactions", b"[" * 100_000, 400, "nested"),
        ("transactions", b"[" * 900 + b"]" * 900, 400, "Item 0"),
        ("transactions", {"time": 1}, 400, "no id in 'id'"),
        ("transactions", {"id": 1, "time": "soon"}, 400, "no readable time in 'time'"),
        (
            "transactions",
            [payment("fine"), 7],
            400,
            "Item 1 cannot be used, so none was taken: not an object",
        ),
        ("transactions", payment("wide", note="x" * 70_000), 400, "larger than 65536 bytes"),
        ("transactions", [{}] * 1_001, 413, "more than 1,000 items"),
        ("labels", {"id": 1, "label": "maybe"}, 400, "no readable 'label'"),
        ("labels", [{"id": 1, "label": 1}, {"label": 1}], 400, "Item 1"),
    ],
    ids=range(13),
)
def test_bad_input_is_refused_whole_with_its_cause(trained, path, body, status, cause):
    before = trained.counts["transactions"], trained.counts["labels"]
    response = trained.call(f"/v1/{path}", body)
    assert response.status == status
    assert cause in response.content["error"]
    assert (trained.counts["transactions"], trained.counts["labels"]) == before


def test_a_payment_is_the_same_however_its_json_is_written(trained):
    written = json.dumps(payment("spelt", trained.now, gap=float("nan")), indent=2)
    answer = trained.score(written.encode())
    before = trained.counts["transactions"]
    assert trained.score(f"\ufeff [{written}]\r\n".encode()) == [answer]
    assert trained.counts["transactions"] == before
    assert trained.score([]) == []


def test_the_token_is_needed(trained):
    for token in (None, "wrong", TOKEN + "x", "é"):
        for path, body in [("transactions", payment("no")), ("labels", {}), ("transactions/no", None)]:
            response = trained.call(f"/v1/{path}", body, token=token)
            assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert trained.call("/v1/transactions/no", Host="behind.a.proxy").status == 404


def test_without_a_token_the_api_is_off():
    with dashboard() as url:
        response = call(url.removeprefix("http://"), "/v1/transactions", payment("no"), token="None")
    assert response.status == 404
    assert "STREAM_ICLL_API_TOKEN" in response.content["error"]


@pytest.mark.parametrize("token", [TOKEN, None])
def test_beyond_loopback_single_transactions_need_the_token(trained, token):
    service = trained.service
    with serve_http("0.0.0.0:0", service.monitor, service.metrics, service.records, token=token) as url:
        address = url.removeprefix("http://")
        assert all(
            call(address, path, token=None).status == 200 for path in ("/metrics", "/healthz", "/readyz")
        )
        assert call(address, "/api/dashboard", token=None).content["stream"]["alerts"] == []
        assert bool(call(address, "/api/dashboard").content["stream"]["alerts"]) == bool(token)
    assert trained.call("/api/dashboard", token=None).content["stream"]["alerts"]


def connect(service):
    host, port = service.address.split(":")
    return socket.create_connection((host, int(port)), timeout=10)


def heard(connection):
    try:
        return connection.recv(4_096)
    except ConnectionResetError:
        return b""


POST = f"POST /v1/transactions HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\n".encode()


@pytest.mark.parametrize(
    "sent", [b"", POST, POST + b"Content-Length: 50\r\n\r\n{"], ids=["nothing", "a head", "a body"]
)
def test_a_slow_client_is_cut_off_and_delays_nobody(trained, monkeypatch, sent):
    monkeypatch.setattr(server, "PATIENCE", 0.5)
    with connect(trained) as slow:
        slow.sendall(sent)
        assert trained.call("/healthz").status == 200
        assert heard(slow) == b""


def test_what_is_too_large_is_refused_before_it_has_all_come(trained):
    with connect(trained) as connection:
        connection.sendall(POST + b"Content-Length: 9000000000\r\n\r\n")
        assert heard(connection).startswith(b"HTTP/1.1 413")
    with connect(trained) as connection:
        chunk = b"100000\r\n" + b" " * 2**20 + b"\r\n"
        connection.sendall(POST + b"Transfer-Encoding: chunked\r\n\r\n" + 3 * chunk)
        assert heard(connection).startswith(b"HTTP/1.1 413")
    with connect(trained) as connection, pytest.raises(ConnectionError):
        connection.sendall(POST + b"Endless: " + b"x" * 50_000_000)


def test_overload_and_a_stalled_state_get_a_503(trained, monkeypatch):
    monkeypatch.setattr(batching, "MOST_WAITING", 10)
    monkeypatch.setattr(api, "DEADLINE", 0.3)
    many = [payment(f"late-{at}", trained.now) for at in range(11)]
    response = trained.call("/v1/transactions", many)
    assert (response.status, response.headers["Retry-After"]) == (503, "1")
    assert "Overloaded" in response.content["error"]
    with trained.service._session.locked():
        assert "No answer within" in trained.call("/v1/transactions", many[0]).content["error"]
    before = trained.counts["redelivered"]
    assert trained.score(many[0])["id"] == "late-0"
    assert trained.counts["redelivered"] > before


def test_a_payment_that_also_comes_through_kafka_is_counted_once(state, payments):
    rows = streams.transactions(payments[:40])
    with Checkout(state, kafka=True).running() as service:
        answers = service.score(rows[:30])
        service.until(lambda: service.broker.end("scores") == 30)
        assert service.published("scores") == answers
        published = service.feed(rows[20:])
        assert published[:10] == answers[20:]
        assert service.score(rows[30:]) == published[10:]
    assert streams.remembered(state.state_dir or state.state_url)[0] == 40


@pytest.mark.parametrize("hangs", ["flush", "describe"])
def test_no_answer_waits_for_kafka_and_each_reaches_it_later(local, payments, monkeypatch, hangs):
    def hang(*_):
        hung.set()
        back.wait()
        raise BrokerError("gone")

    rows = streams.transactions(payments[:20])
    hung, back = threading.Event(), threading.Event()
    service = Checkout(local, kafka=True)
    service.put("transactions", rows[:5])
    service.service.metrics.beat(broker_ok=False, ready=False, lag=0)
    with monkeypatch.context() as outage:
        outage.setattr(service.broker, hangs, hang)
        with service.running():
            try:
                hung.wait()
                answers = [service.call("/v1/transactions", row).content for row in rows[5:]]
                assert service.call("/readyz").status == 200
            finally:
                service.service.stop.set()
                back.set()
    with Checkout(local, kafka=True, broker=service.broker).running() as restarted:
        restarted.until(lambda: len({each["id"] for each in restarted.published("scores")}) == 20)
    assert all(answer in restarted.published("scores") for answer in answers)
    assert streams.remembered(local.state_dir)[0] == 20


def test_an_answer_overtakes_a_backlog_whose_scores_its_label_does_not_reach(local, payments):
    rows = payments[:6_000]
    service = Checkout(local, kafka=True)
    service.put("transactions", streams.transactions(rows))
    later = int(rows.time.max()) + 60
    with service.running():
        service.until(lambda: service.counts["transactions"])
        service.label({"id": rows.id[0], "label": True, "time": later})
        service.score([payment(f"now-{at}", later + at) for at in range(300)])
        service.score(payment("next", later + 400))
        assert service.counts["labels_learned"] == 0
        assert service.counts["transactions"] < len(rows)
        service.feed()
        service.score([payment(f"last-{at}", later + 500 + at) for at in range(300)])
        service.until(lambda: service.counts["labels_learned"] == 1)


def test_a_failed_commit_is_a_503_and_its_retry_counts_once(local, monkeypatch):
    def fail_once(*arguments):
        monkeypatch.undo()
        raise StorageError("The disk is full")

    with Checkout(local).running() as service:
        monkeypatch.setattr(Journal, "stage", fail_once)
        response = service.call("/v1/transactions", payment("t1"))
        assert (response.status, response.content["error"]) == (
            503,
            "The disk is full. It is safe to try again",
        )
        assert service.score(payment("t1"))["id"] == "t1"
    assert streams.remembered(local.state_dir)[0] == 1


def test_two_workers_that_get_the_same_payments_at_once_agree(database_url, payments):
    shared = streams.shared_state(database_url)
    rows = streams.transactions(payments[:60])
    with (
        Checkout(shared).running() as one,
        Checkout(shared).running() as other,
        ThreadPoolExecutor(2) as callers,
    ):
        answers = list(callers.map(lambda worker: list(map(worker.score, rows)), [one, other]))
        one.label({"id": rows[0]["id"], "label": True, "time": rows[1]["time"]})
        assert other.explain(rows[0]["id"])["outcome"] == "fraud"
        assert one.counts["recoveries"] == other.counts["recoveries"] == 0
    assert answers[0] == answers[1]
    assert streams.remembered(database_url) == (60, 1, 1)


def test_a_newcomer_needs_no_broker_and_an_answer_outlives_a_kill(tmp_path, monkeypatch):
    flags = ["--bootstrap", "off", "--state-dir", tmp_path]
    with pytest.raises(UserError, match="STREAM_ICLL_API_TOKEN"):
        streams.command("serve", *flags[:2], state=StateSettings(state_dir=tmp_path))
    monkeypatch.setenv("STREAM_ICLL_API_TOKEN", TOKEN)
    with rig.Serving(*flags) as service:
        until(service.is_ready)
        answer = Caller(f"127.0.0.1:{service.port}").score(
            {"id": "t1", "time": "2026-01-05T09:30:00Z", "sum": 5}
        )
        assert TOKEN not in service.log()
    with Checkout(StateSettings(state_dir=tmp_path), roles=streams.Roles()).running() as restarted:
        told = restarted.explain("t1")
    assert (told["score"], told["time"], told["amount"]) == (answer["score"], answer["time"], None)
