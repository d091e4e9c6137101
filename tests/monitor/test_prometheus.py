import json
import re
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest

from stream_icll.monitor.service_metrics import ServiceMetrics
from tests.checkout import dashboard
from tests.monitor.monitor_streams import Stream, between, days, model

DEPLOY = Path(__file__).parents[2] / "deploy"
# Each series is its first value and its growth a minute.
HEALTHY = {
    'up{job="stream-icll"}': "1+0",
    "ready": "1+0",
    "broker_up": "1+0",
    "loop_age_seconds": "0+0",
    "lag": "900000-1000",
    "last_transaction_age_seconds": "30+0",
    'latency_seconds_bucket{le="1"}': "0+100",
    'latency_seconds_bucket{le="2.5"}': "0+100",
    'latency_seconds_bucket{le="+Inf"}': "0+100",
    "transactions_total": "0+1000",
    "dead_letters_total": "0+1",
    "refreshes_total": "0+2",
    "refresh_failures_total": "0+1",
    'open_incidents{kind="fraud_rise"}': "0+0",
}
FAULTS = {
    "DetectorDown": {'up{job="stream-icll"}': "0+0"},
    "DetectorStuck": {"loop_age_seconds": "0+60", "ready": "0+0"},
    "BrokerUnreachable": {"broker_up": "0+0", "ready": "0+0"},
    "DetectorNotReady": {"ready": "0+0"},
    "FallingBehind": {"lag": "20000+1000"},
    "NoTransactions": {"last_transaction_age_seconds": "4000+60"},
    "ScoringSlow": {'latency_seconds_bucket{le="1"}': "0+90"},
    "DeadLetters": {"dead_letters_total": "0+50"},
    "RefreshesFailing": {"refreshes_total": "4+0"},
    "FraudRising": {'open_incidents{kind="expected_rise"}': "1+0"},
    "SettingsRejected": {"settings_ok": "0+0"},
    "RoleMissing": {'open_incidents{kind="role_missing"}': "1+0"},
    "StrayTimes": {'open_incidents{kind="stray_times"}': "1+0"},
    "LabelsStopped": {'open_incidents{kind="labels_stopped"}': "1+0"},
    "AlertsUnconfirmed": {'open_incidents{kind="alerts_unconfirmed"}': "1+0"},
    "StreamChanged": {'open_incidents{kind="input_shift"}': "1+0"},
}

pytestmark = pytest.mark.skipif(
    not (shutil.which("promtool") and shutil.which("prometheus")), reason="Prometheus is not on PATH"
)


@pytest.fixture(scope="module")
def url():
    monitor, _ = Stream.of(days(10), np.where(between(days(10), 8), 0.02, 0.005), recall=0.8).watch()
    monitor.note_model(model())
    service_metrics = ServiceMetrics(clock=lambda: 0.0)
    service_metrics.beat(broker_ok=True, ready=True, lag=0)
    with dashboard(lambda: monitor, service_metrics) as url:
        yield url


def read(url):
    with build_opener(ProxyHandler({})).open(url, timeout=10) as response:
        return response.read().decode()


def promtool(*arguments, input=None):
    result = subprocess.run(["promtool", *arguments], input=input, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_configuration_is_valid():
    promtool("check", "config", DEPLOY / "prometheus.yml")


def test_each_fault_trips_its_own_rule_and_no_other(tmp_path):
    rules = dict(re.findall(r"alert: (\w+)\s+expr: (.+)", (DEPLOY / "alerts.yml").read_text()))
    assert set(rules) == set(FAULTS)
    tests = [
        {
            "name": fault,
            "interval": "1m",
            "input_series": [
                {"series": name if name.startswith("up") else f"stream_icll_{name}", "values": f"{values}x30"}
                for name, values in (HEALTHY | series).items()
            ],
            "promql_expr_test": [
                {
                    "expr": f"count({rule}) or vector(0)",
                    "eval_time": "30m",
                    "exp_samples": [{"labels": "{}", "value": int(alert == fault)}],
                }
                for alert, rule in rules.items()
            ],
        }
        for fault, series in (FAULTS | {"healthy": {}}).items()
    ]
    (tmp_path / "tests.yml").write_text(json.dumps({"tests": tests}))
    promtool("test", "rules", tmp_path / "tests.yml")


def test_the_metrics_are_well_formed_and_hold_all_that_the_rules_use(url):
    metrics = read(f"{url}/metrics")
    promtool("check", "metrics", input=metrics)
    used = set(re.findall(r"stream_icll_\w+", (DEPLOY / "alerts.yml").read_text()))
    assert used <= set(re.findall(r"^\w+", metrics, re.MULTILINE))


def test_a_real_prometheus_scrapes_a_wave_and_pages(url, tmp_path):
    config = (DEPLOY / "prometheus.yml").read_text().replace("15s", "1s")
    (tmp_path / "prometheus.yml").write_text(config.replace("detector:8080", url.removeprefix("http://")))
    shutil.copy(DEPLOY / "alerts.yml", tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    alerts = []
    deadline = time.monotonic() + 60
    with subprocess.Popen(["prometheus", *options], cwd=tmp_path) as prometheus:
        try:
            while not alerts and prometheus.poll() is None and time.monotonic() < deadline:
                time.sleep(0.2)
                with suppress(OSError):
                    alerts = json.loads(read(f"http://{address}/api/v1/alerts"))["data"]["alerts"]
        finally:
            prometheus.kill()
    assert [(alert["labels"]["alertname"], alert["state"]) for alert in alerts] == [("FraudRising", "firing")]
