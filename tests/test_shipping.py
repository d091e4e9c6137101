"""What is shipped beside the code: the manual's commands, the compose file and the wheel."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests import rig, settings_page
from tests.rig import QUICK_GROUP, Serving, run

ROOT = Path(__file__).parent.parent


def test_the_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text() == settings_page.page(), "run make docs"


def test_the_operators_page_has_every_alert():
    alerts = re.findall(r"- alert: (\w+)", (ROOT / "deploy/alerts.yml").read_text())
    assert sorted(re.findall(r"^\| `(\w+)`", (ROOT / "docs/operating.md").read_text(), re.M)) == sorted(
        alerts
    )


def test_the_manuals_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), (page, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], (
                page
            )


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_readmes_first_commands_score_a_payment(tmp_path):
    script = (ROOT / "README.md").read_text().partition("    pip install .\n")[2].partition("\n\n")[0]
    address = f"127.0.0.1:{rig.free_port()}"
    environment = os.environ | {
        "STREAM_ICLL_HTTP": address,
        "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
    }
    script = script.replace("localhost:8080", address) + "\nkill $!; wait $!"
    answer = subprocess.check_output(["bash", "-c", script], cwd=tmp_path, env=environment, timeout=150)
    assert json.loads(answer).items() >= {"id": "t1", "decision": "allow", "warming_up": True}.items()


def test_the_walkthrough_runs_as_written(own_cluster, payments, tmp_path):
    payments[:6_000].to_csv(tmp_path / "export.csv", index=False)
    payments[6_000:7_000].to_csv(tmp_path / "this-week.csv", index=False)
    commands = re.findall(r"^    stream-icll (.*)", (ROOT / "docs/walkthrough.md").read_text(), re.M)
    commands = [shlex.split(each.replace("localhost:9092", own_cluster.address)) for each in commands]
    at = [command[0] for command in commands].index("serve")
    for command in commands[:at]:
        run(*command, cwd=tmp_path, check=True)
    with Serving(*commands[at][1:], cwd=tmp_path) as service:
        for command in commands[at + 1 :]:
            run(*command, cwd=tmp_path, check=True)
        scores = own_cluster.scores("scores", 1_000)
        assert service.stop() == 0
    assert not any(score["warming_up"] for score in scores) and any(score["alert"] for score in scores)


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not installed")
@pytest.mark.parametrize("name", ["detector", "worker"])
def test_the_compose_commands_work_against_a_local_broker(java, name, tmp_path, request):
    config = subprocess.check_output(
        ["docker-compose", "--profile", "scale-out", "config", "--format", "json"], cwd=ROOT
    )
    services = json.loads(config)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {
        "127.0.0.1"
    }
    with rig.apache_kafka() as cluster:

        def local(words):
            return [
                each.replace("kafka:19092", cluster.address).replace("/state", str(tmp_path))
                for each in words
            ]

        variables = services[name]["environment"]
        environment = os.environ | dict(zip(variables, local(variables.values()), strict=True))
        if name == "worker":
            environment["STREAM_ICLL_STATE_URL"] = request.getfixturevalue("database_url")
        with Serving(*local(services[name]["command"][2:]), *QUICK_GROUP, env=environment) as service:
            rig.until(lambda: service.get("/readyz"))
            with subprocess.Popen(
                [sys.executable, *local(services["producer"]["command"][1:])], cwd=ROOT
            ) as producer:
                try:
                    service.reaches("transactions", 200)
                finally:
                    producer.kill()
            assert service.metrics()["dead_letters"] == 0


def test_the_csv_producer_sends_what_serve_reads_by_default(own_cluster, payments, tmp_path):
    payments[:50].rename(columns={"id": "transaction_id", "time": "timestamp"}).to_csv(
        tmp_path / "p.csv", index=False
    )
    subprocess.run(
        [sys.executable, ROOT / "producers/csv_replay.py", tmp_path / "p.csv", own_cluster.address],
        check=True,
    )
    with Serving("--bootstrap", own_cluster.address, "--state-dir", tmp_path):
        assert [score["id"] for score in own_cluster.scores("scores", 50)] == payments.id[:50].tolist()


def test_the_tests_run_the_compose_files_kafka():
    assert f"image: apache/kafka:{rig.brokers.VERSION}\n" in (ROOT / "docker-compose.yml").read_text()


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    packed = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    files = {
        path
        for path in (ROOT / "stream_icll").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {path.relative_to(ROOT).as_posix() for path in files} <= set(packed)
