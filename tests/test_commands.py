"""The commands, as a user types them."""

import json
import os
import re
import subprocess
import sys
import tomllib
import urllib.request
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest
from scipy.special import expit
from sklearn.metrics import average_precision_score

from stream_icll.files import open_history
from stream_icll.offline.compare import rank, seed_noise
from stream_icll.offline.metrics import Results
from stream_icll.settings import FileSettings, ModelSettings, Roles
from tests.rig import COMMAND, run
from tests.streams import FLAGS


def test_backtest_writes_every_score_and_reports_on_them(payments, payments_file, tmp_path):
    out, report = tmp_path / "scores.csv", tmp_path / "report.html"
    done = run(
        "backtest", payments_file, "--label-delay", "1d", "--scores", out, "--report", report, "--json"
    )
    figures, scores = json.loads(done.stdout), pd.read_csv(out)
    assert "--entity card --entity merchant" in done.stderr
    assert (
        list(scores)[:3] == ["id", "score", "alert"]
        and scores.id.astype(str).tolist() == payments.id.tolist()
    )
    assert figures["average_precision"] == pytest.approx(
        average_precision_score(payments.fraud, scores.score)
    )
    assert figures["precision"] == pytest.approx(payments.fraud[scores.alert].mean())
    assert figures["money_caught"] == pytest.approx((payments.amount * payments.fraud)[scores.alert].sum())
    cards = (
        payments.assign(score=scores.score)
        .groupby([payments.time // 86_400, "card"])[["score", "fraud"]]
        .max()
    )
    top = cards.sort_values("score", ascending=False).groupby(level=0).head(100)
    assert figures["top_k_precision"] == pytest.approx(top.fraud.mean(), abs=0.01)
    alerts = scores[scores.alert]
    assert alerts[["layer1", "layer2"]].notna().all(axis=None) and (alerts.reasons.str.count("; ") == 2).all()
    testing = scores[scores.alert & (payments.amount < 3) & (payments.category == "digital")]
    assert testing.reasons.str.contains("amount").mean() > 0.9
    assert "49290000" not in out.read_text() + report.read_text()


def test_label_times_and_a_labels_file_say_the_same_as_a_delay(payments, tmp_path):
    rows = payments[:6_000]
    rows.assign(known=rows.time + 86_400).to_csv(tmp_path / "timed.csv", index=False)
    rows.drop(columns="fraud").to_csv(tmp_path / "bare.csv", index=False)
    pd.DataFrame({"id": rows.id, "time": rows.time + 86_400})[rows.fraud == 1].to_csv(
        tmp_path / "told.csv", index=False
    )
    ways = [
        ["timed.csv", "--label-delay", "1d", "--ignore", "known", "--only-fraud-labels"],
        ["timed.csv", "--label-time", "known", "--only-fraud-labels"],
        ["bare.csv", "--labels-file", "told.csv"],
    ]
    first, *others = (json.loads(run("backtest", *way, "--json", cwd=tmp_path).stdout) for way in ways)
    assert others[1]["judged"].pop("taken_as_legitimate") == (rows.fraud == 0).sum()
    others[1]["judged"]["taken_as_legitimate"] = 0
    assert first["alerts"] and others == [first, first]


def test_compare_ranks_methods_and_its_winner_reproduces(payments_file, tmp_path):
    methods = [word for name in ("icll", "flat", "under", "hoeffding") for word in ("--method", name)]
    done = run(
        "compare",
        payments_file,
        "--label-delay",
        "1d",
        *methods,
        "--json",
        "--report",
        "r.html",
        cwd=tmp_path,
    )
    result = json.loads(done.stdout)
    best, *_, worst = result["ranking"]
    assert result["imbalance"] == "severe" and (worst["method"], worst["within_noise"]) == (
        "hoeffding",
        False,
    )
    assert best["interval"][0] < best["average_precision"] < best["interval"][1]
    again = json.loads(
        run("backtest", payments_file, "--config", "winner.toml", "--json", cwd=tmp_path).stdout
    )
    assert again["average_precision"] == pytest.approx(best["average_precision"], abs=0.03)
    assert "hoeffding" in (tmp_path / "r.html").read_text()


def test_a_lead_that_another_seed_could_give_is_within_noise():
    rng = np.random.default_rng(0)
    fraud = rng.random(40_000) < 0.02
    noise = rng.normal(size=len(fraud))

    def result(separation):
        score = expit(separation * fraud + noise)
        return Results(fraud, score, score > 0.9, *np.zeros((5, len(fraud))))

    results = {"first": result(2.6), "second": result(2.5)}
    model = SimpleNamespace(settings=ModelSettings())
    shadows = [SimpleNamespace(name=name, model=model, seconds=1.0, score=fraud) for name in results]
    for spread, within_noise in [(0.001, False), (0.15, True)]:
        repeated = [("first", result(2.6 + spread * step)) for step in (-1, -0.5, 0, 0.5, 1)]
        assert rank(shadows, results, None, seed_noise(repeated))[1]["within_noise"] == within_noise


def test_a_flag_beats_the_environment_which_beats_the_file(payments_file, tmp_path):
    text = '\ufefflabel-delay = "1d"\r\nentity = "card"\r\nignore = ["country"]\r\nbootstrap = "elsewhere:9092"\r\n'
    (tmp_path / "in.toml").write_bytes(text.encode())
    environment = os.environ | {"STREAM_ICLL_LABEL_DELAY": "2d..3d", "STREAM_ICLL_IGNORE": "channel,category"}
    run(
        "init",
        payments_file,
        "--config",
        "in.toml",
        "--ignore",
        "merchant",
        env=environment,
        cwd=tmp_path,
        check=True,
    )
    written = tomllib.loads((tmp_path / "stream-icll.toml").read_text())
    assert (written["label_delay"], written["entity"], written["ignore"]) == (
        "2d..3d",
        ["card"],
        ["merchant"],
    )
    assert "--force" in run("init", payments_file, cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("arguments", "config", "message"),
    [
        ("backtest p.csv", "windw = 5", "windw in c.toml is not a setting; did you mean window?"),
        ("backtest p.csv", "window = 5", "5 is not in the range"),
        ("backtest p.csv", "amount = ['a', 'b']", "takes a single value"),
        ("backtest p.csv", "label = fraud", "Cannot read c.toml as TOML"),
        ("backtest p.csv --label-delay 7", "", "write a number and a unit"),
        ("backtest p.csv --label-delay 200d", "", "--retention"),
        ("backtest p.csv --amount amout", "", "amout"),
        ("backtest p.csv --scores p.csv", "", "already an input"),
        ("backtest p.csv --report nowhere/r.html", "", "a directory that exists"),
        ("backtest absent.csv", "", "absent.csv"),
        ("backtest leaky.csv", "", "--ignore reason"),
        ("serve", "", "--state-dir"),
        ("serve --state-dir s --kafka-option hunter2", "", "KEY=VALUE"),
        ("serve --state-dir s --kafka-option sesion_timeout_ms=1", "", "sesion_timeout_ms"),
        ("serve --state-url postgres:/user:hunter2@x --http off", "", "not a URL"),
        ("model --state-dir s", "", "no state in s"),
    ],
)
def test_a_mistake_gets_a_short_message(arguments, config, message, payments, tmp_path):
    rows = payments[:9_000]
    rows.to_csv(tmp_path / "p.csv", index=False)
    rows.assign(reason=rows.fraud.map({1: "chargeback"})).to_csv(tmp_path / "leaky.csv", index=False)
    (tmp_path / "c.toml").write_text(config)
    done = run(*arguments.split(), "--config", "c.toml", cwd=tmp_path)
    error = done.stderr[done.stderr.index("Error: ") :]
    assert done.returncode and message in error and error.count("\n") <= 2
    assert "Traceback" not in done.stderr and "hunter2" not in done.stderr


def test_a_misspelt_variable_is_an_error_but_those_of_kubernetes_are_not(payments_file, tmp_path):
    def init(**variables):
        return run("init", payments_file, *FLAGS, env=os.environ | variables, cwd=tmp_path)

    assert "did you mean STREAM_ICLL_WINDOW?" in init(STREAM_ICLL_WINDW="5").stderr
    assert init(STREAM_ICLL_SERVICE_HOST="x", STREAM_ICLL_PORT_8080_TCP="x").returncode == 0


def test_help_imports_no_machinery():
    code = "import sys, stream_icll.cli; print({'numpy', 'pyarrow', 'kafka', 'river'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_demo_learns_raises_the_alarm_and_recovers():
    command = [*COMMAND, "demo", "--seconds", "5", "--http", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as demo:
        with urllib.request.urlopen(demo.stdout.readline().split()[-1]) as page:
            assert b"stream-icll" in page.read()
        output = demo.stdout.read()
    recall = {
        days: float(value) for days, value in re.findall(r"^ +(\d+-\d+)(?: +\S+){4} +(\S+)", output, re.M)
    }
    assert (
        demo.returncode == 0 and recall["37-40"] > 0.8 > recall["33-36"] and recall["1-4"] < recall["25-28"]
    )
    assert all(
        int(blocked) > 0 for blocked in re.findall(r"^ +5\d-\d+(?: +\S+){6} +(\S+)", output, re.M) or [0]
    )
    assert re.search(r"fraud rate rose.*\(over\)", output)


def test_a_labels_file_joins_a_history_larger_than_the_sort_may_hold(tmp_path):
    number = np.arange(1_800_000)
    history = pa.table({"id": number, "time": number, "card": number % 5_000, "amount": number % 97 / 4})
    pyarrow.csv.write_csv(history, tmp_path / "history.csv")
    (tmp_path / "told.csv").write_text("id\n7\n1799999\n")
    source = FileSettings(labels_file=tmp_path / "told.csv")
    with open_history([tmp_path / "history.csv"], Roles(entity=("card",)), source, notify=print) as joined:
        assert (joined.rows, joined.frauds) == (1_800_000, 2)
