import json
import logging
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from types import SimpleNamespace

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from stream_icll.errors import UserError
from stream_icll.monitor import logs
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.service_metrics import EVENTS, ServiceMetrics
from stream_icll.serialization import pack, unpack
from stream_icll.web.pages import ASSETS
from tests.checkout import dashboard
from tests.monitor.monitor_streams import Stream, between, days, model


@pytest.fixture
def service():
    service = SimpleNamespace(now=0.0, monitor=Monitor())
    service.metrics = ServiceMetrics(clock=lambda: service.now)
    with dashboard(lambda: service.monitor, service.metrics) as url:
        service.address = url.removeprefix("http://")
        yield service


def ask(service, path, method="GET", **headers):
    connection = HTTPConnection(service.address, timeout=10)
    connection.request(method, path, headers=headers)
    with connection.getresponse() as response:
        return SimpleNamespace(
            status=response.status, headers=response.headers, text=response.read().decode()
        )


def metrics(service):
    families = text_string_to_metric_families(ask(service, "/metrics").text)
    return {
        " ".join([sample.name.removeprefix("stream_icll_"), *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


def test_probes_follow_the_loop_and_the_broker(service):
    def probes():
        return ask(service, "/healthz").status, ask(service, "/readyz").status, ask(service, "/readyz").text

    assert probes() == (200, 503, "starting\n")
    service.metrics.beat(broker_ok=True, ready=False, lag=0)
    assert probes() == (200, 503, "not_ready\n")
    service.metrics.beat(broker_ok=False, ready=True, lag=0)
    assert probes() == (200, 503, "no_broker\n")
    service.metrics.beat(broker_ok=True, ready=True, lag=0)
    assert probes() == (200, 200, "ok\n")
    service.now += 61
    assert probes() == (503, 503, "stuck\n")
    assert (metrics(service)["loop_age_seconds"], metrics(service)["ready"]) == (61, 0)


def test_metrics_start_at_zero_and_then_tell_the_story(service):
    assert all(metrics(service)[f"{name}_total"] == 0 for name in EVENTS)
    service.monitor, _ = Stream.of(days(10), np.where(between(days(10), 8), 0.02, 0.005), recall=0.8).watch()
    service.monitor.note_model(model())
    service.metrics.count("dead_letters", 3)
    service.metrics.gauge("threshold", 0.4)
    service.metrics.step(100, 0.02)
    seen = metrics(service)
    assert (seen["dead_letters_total"], seen["threshold"], seen["latency_seconds_sum"]) == (3, 0.4, 0.02)
    assert (seen["open_incidents fraud_rise"], seen["open_incidents input_shift"]) == (1, 0)
    assert (seen["confirmed_fraud_rate"], seen["recall"]) == pytest.approx((0.02, 0.8), rel=0.25)
    assert seen["layer_sampled_share layer 2"] == 0.2


def test_throughput_history_survives_a_restart(service):
    service.metrics.step(300, 0.01)
    service.metrics.step(100, 0.05)
    service.now += 2
    service.metrics.beat(broker_ok=True, ready=True, lag=7)
    restarted = ServiceMetrics()
    restarted.resume(unpack(pack(service.metrics.state())))
    [sample] = restarted.history()
    assert sample[1:] == pytest.approx([200, 7, 0.02, 0.05])


def test_reading_is_safe_while_the_loop_writes(service):
    batches = Stream.of(days(20), 0.005, recall=0.8).batches(50)
    with ThreadPoolExecutor(1) as pool:
        loop = pool.submit(lambda: [service.monitor.observe(*batch) for batch in batches])
        rows = []
        while not loop.done():
            rows.append(json.loads(ask(service, "/api/dashboard").text)["stream"]["totals"]["rows"])
        loop.result()
    assert rows == sorted(rows)
    assert all(count % 50 == 0 for count in rows)


def test_it_is_read_only_and_serves_only_its_own_files(service):
    assert all(ask(service, path).status == 200 for path in ASSETS)
    assert "default-src 'none'" in ask(service, "/").headers["Content-Security-Policy"]
    assert ask(service, "/healthz", "HEAD").text == ""
    assert ask(service, "/api/dashboard", "POST").status == 405
    assert ask(service, "/../server.py").status == 404
    assert ask(service, "/api/dashboard?span=soon").status == 400


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9000", 200),
        ("[::1]:80", 200),
        ("shop.example", 403),
        ("127.0.0.1.example", 403),
        ("[", 400),
    ],
)
def test_loopback_answers_only_to_local_names(service, host, status):
    assert ask(service, "/api/dashboard", Host=host).status == status


@pytest.mark.parametrize(
    "address", ["8080", ":8080", "localhost", "localhost:http", "localhost:70000", "http://a:1"]
)
def test_a_bad_address_is_explained(address):
    with pytest.raises(UserError, match="HOST:PORT"), dashboard(address=address):
        pass


def test_a_busy_port_is_explained(service):
    with pytest.raises(UserError, match="in use"), dashboard(address=service.address):
        pass


@pytest.fixture
def log(monkeypatch):
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    yield logging.getLogger("stream_icll.test")
    logging.captureWarnings(False)
    logging.getLogger("stream_icll").setLevel(logging.NOTSET)


def test_json_logs_are_one_object_a_line(log, capsys):
    logs.configure("text")
    logs.configure("json")
    log.info("two\nlines", extra={"rows": np.int64(3), "rate": float("nan")})
    log.error("failed", exc_info=ValueError("why"))
    first, second = map(json.loads, capsys.readouterr().err.splitlines())
    assert (first["level"], first["message"], first["rows"], first["rate"]) == ("info", "two\nlines", 3, None)
    assert "ValueError: why" in second["exception"]


def test_text_logs_leave_out_the_chatter_of_libraries(log, capsys):
    logs.configure("text")
    log.info("ready")
    logging.getLogger("kafka").info("connecting")
    [line] = capsys.readouterr().err.splitlines()
    assert line.endswith("INFO    ready")
