"""Rules and lists, in a backtest and in a running service."""

import json
import logging
import signal
import sqlite3
import time
from threading import Event

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_icll.durations import DAY
from stream_icll.errors import UserError
from stream_icll.hashing import hash_ids
from stream_icll.rules.conditions import Condition
from stream_icll.rules.facts import Facts
from stream_icll.rules.files import read_rules
from stream_icll.schema.cells import to_column
from stream_icll.schema.labels import Status
from stream_icll.service import reloading
from stream_icll.settings import AlertSettings, StateSettings
from stream_icll.simulator import ROLES
from stream_icll.state import versions
from stream_icll.state.storage import open_storage
from tests import rig, streams
from tests.streams import FLAGS, InProcess

COLUMNS = {
    "a": [1, 5, None, -3, 100],
    "b": [1.0, None, 2.5, 4.0, 100.0],
    "country": ["NL", "nl", None, "US", "N_"],
    "home": ["NL", "DE", "NL", None, "N_"],
}


def holds(condition, columns=COLUMNS, **lists):
    rows = len(next(iter(columns.values())))
    facts = Facts(
        lambda name: to_column(columns[name]) if name in columns else None, None, {}, np.zeros(rows)
    )
    return Condition(condition, lists).holds(facts).tolist()


numbers = st.recursive(
    st.sampled_from(["a", "b", "1.0", "2.5", "-3.0"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner) | inner.map("abs({})".format)
    ),
    max_leaves=3,
)
tests = st.one_of(
    st.builds("{} {} {}".format, numbers, st.sampled_from(["=", "<>", "<", "<=", ">", ">="]), numbers),
    st.builds("{} between {} and {}".format, numbers, numbers, numbers),
    st.sampled_from(
        [
            *(
                "a is null",
                "country is not null",
                "country = 'NL'",
                "country <> home",
                "lower(country) = 'nl'",
            ),
            *("country in ('NL', 'US')", "a not in (1, 100)", "country like 'N%'", "country not like '_L'"),
        ]
    ),
)
conditions = st.recursive(
    tests,
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["and", "or"]), inner)
        | inner.map("not {}".format)
    ),
    max_leaves=5,
)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(conditions)
def test_a_condition_means_what_it_does_in_sqlite(condition):
    database = sqlite3.connect(":memory:")
    database.execute("PRAGMA case_sensitive_like = ON")
    database.execute(f"CREATE TABLE rows ({', '.join(COLUMNS)})")
    database.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", zip(*COLUMNS.values(), strict=True))
    assert holds(condition) == [bool(each) for (each,) in database.execute(f"SELECT {condition} FROM rows")]


def test_values_are_read_as_everywhere_else():
    cards = {"card": [4929000000001234, 4929000000001235, "4929000000001234.0", " 596 ", None]}
    assert holds("card = 4929000000001234", cards) == [True, False, True, False, False]
    assert holds("card not in known", cards, known={"596"}) == [True, True, True, False, False]
    assert holds(
        "amount > 1000 or is_new", {"amount": ["$1,200.50", "5", "5"], "is_new": [False, True, False]}
    ) == [True, True, False]
    assert holds("email.domain ilike '%.ORG'", {"email": ["a@b.org", "org@b.com"]}) == [True, False]


def test_no_pattern_takes_long():
    assert holds("memo like '%a%a%a%a%a%a%a%b'", {"memo": ["a" * 60_000]}) == [False]


def write(folder, *rules, **lists):
    """Each rule is a name, a condition, an action and perhaps True for shadow."""
    text = "rule = []\n" * (not rules) + "[lists]\n" + "".join(f'{name} = "{name}.txt"\n' for name in lists)
    for rule in rules:
        keys = zip(("name", "when", "action", "shadow"), rule, strict=False)
        text += "[[rule]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys)
    for name, content in lists.items():
        (folder / f"{name}.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    (folder / "rules.toml").write_text(text)
    return folder / "rules.toml"


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("card.count_huor > 10", "did you mean 'card.count_hour'"),
        ("contry = 'NL'", "did you mean 'country'"),
        ('country = "QQ"', "single quotes"),
        ("fraud = 1", "cannot see 'fraud'"),
        ("score = 'high'", "is a number"),
        ("card in bad", "no list 'bad'"),
        ("amount >", "cannot be read"),
        ("country = 'NL", "quotes"),
        ("amount = 1; drop table x", "near 'drop'"),
        ("amount in (select 1)", "not a test"),
        ("system('ls') = 1", "not a number"),
        ("country = null", "IS NULL"),
        ("country > 'A'", "only by ="),
        ("(" * 900 + "amount > 1" + ")" * 900, "cannot be read"),
        ("1+" * 900 + "amount > 1", "nested too deeply"),
        ("amount > 1 or " * 200 + "true", "longer than"),
        ("", "cannot be read"),
    ],
    ids=lambda each: each[:24],
)
def test_a_bad_condition_is_refused_with_its_rule_and_cause(tmp_path, condition, cause):
    with pytest.raises(UserError, match="rule 'mine'") as refusal:
        read_rules(write(tmp_path, ("mine", condition, "block"))).check_names(ROLES, True, [], ["country"])
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "missing required field `rule`"),
        ('[[rule]]\nname = "a"\nwhen = "true"\naction = "deny"', "'deny'"),
        ('[[rule]]\nname = "a"\nwhen = "true"\naction = "block"\nshaddow = true', "`shaddow`"),
        ('[[rule]]\nname = "a"\nwhen = "true"\naction = "block"\n' * 2, "2 rules named 'a'"),
        ('rule = []\n[lists]\nbad = "gone.txt"', "gone.txt: No such file"),
        ("[[rule]", "as TOML"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "rules.toml").write_text(text)
    with pytest.raises(UserError) as refusal:
        read_rules(tmp_path / "rules.toml")
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("11\n22", None),
        ('\ufeff# stolen, in May\r\n"11"\r\n\r\n 22 ,\r\n', None),
        ("'11\r22.0\r", None),
        ("11\n22".encode("utf-16"), "not UTF-8"),
        ("11\n22,stolen", "line 2: it has more than one value"),
        ("11;stolen", "more than one value"),
        ("11 # stolen", "more than one value"),
        ("4.929E+15", "lost digits"),
    ],
)
def test_a_list_as_people_save_it_is_read_or_refused(tmp_path, content, cause):
    path = write(tmp_path, ("listed", "card in bad", "block"), bad=content)
    if cause:
        with pytest.raises(UserError, match=cause):
            read_rules(path)
        return
    facts = Facts(lambda name: to_column([11, 22, 33]), None, {}, np.zeros(3))
    assert read_rules(path).rules[0].condition.holds(facts).tolist() == [True, True, False]


def test_a_list_matches_in_any_unicode_form(tmp_path):
    path = write(tmp_path, ("listed", "name in bad", "block"), bad="Mu\u0308ller\nZoë")
    facts = Facts(lambda name: to_column(["Müller", "Zoe\u0308", "Muller"]), None, {}, np.zeros(3))
    assert read_rules(path).rules[0].condition.holds(facts).tolist() == [True, True, False]


@pytest.fixture
def rules(tmp_path, payments):
    return write(
        tmp_path,
        ("tiny", "amount < 3 and category = 'digital'", "block", True),
        ("ours", "merchant = 'm5'", "allow"),
        ("stolen", "card in stolen", "block"),
        ("busy", "card.count_hour > 2.5 and score < 0.5", "review"),
        stolen="\n".join(payments.card.unique()[:20]),
    )


def expected_rules(rows, payments):
    return np.select(
        [rows.merchant == "m5", rows.card.isin(payments.card.unique()[:20])], ["ours", "stolen"], ""
    )


def test_a_backtest_applies_the_first_match_and_judges_each_rule(rules, payments, payments_file, tmp_path):
    outputs = ["--scores", tmp_path / "scores.csv", "--report", tmp_path / "report.html", "--json"]
    done = rig.run(
        "backtest",
        payments_file,
        *FLAGS,
        "--label-delay",
        "1d",
        "--rules",
        rules,
        "--block-above",
        0,
        *outputs,
        check=True,
    )
    scores = pd.read_csv(tmp_path / "scores.csv").fillna({"rule": ""})
    assert scores.rule.replace("busy", "").tolist() == expected_rules(payments, payments).tolist()
    ruled = scores[scores.rule != ""]
    assert set(zip(ruled.rule, ruled.decision, ruled.alert, ruled.holdout, strict=True)) == {
        ("ours", "allow", False, False),
        ("stolen", "block", True, False),
        ("busy", "review", True, False),
    }
    assert ruled.warming_up.any()

    figures = {each["name"]: each for each in json.loads(done.stdout)["rules"]}
    tiny = payments[(payments.amount < 3) & (payments.category == "digital")]
    for name, hit in [("tiny", tiny), ("stolen", payments[scores.rule == "stolen"])]:
        found = [figures[name][key] for key in ("hits", "precision", "fraud_amount")]
        assert found == pytest.approx([len(hit), hit.fraud.mean(), hit.amount @ hit.fraud])


def test_a_service_decides_alike_remembers_its_rule_and_learns_nothing_from_a_block(state, rules, payments):
    rows = payments[:10_000]
    blocked = expected_rules(rows, payments) == "stolen"
    told = streams.labels(rows[~blocked & (rows.fraud == 1)])
    with InProcess(state, alerts=AlertSettings(rules=rules), maturity=2 * DAY).running() as service:
        scores = service.feed(streams.transactions(rows), told)
    assert [each.get("rule", "").replace("busy", "") for each in scores] == expected_rules(
        rows, payments
    ).tolist()

    with InProcess(state, service.broker, maturity=2 * DAY).running() as without_rules:
        ruled = [at for at, each in enumerate(scores) if "rule" in each]
        assert without_rules.feed(streams.transactions(rows.iloc[ruled])) == [scores[at] for at in ruled]
    with open_storage(state) as storage:
        processor = streams.recovered(storage)
        with storage.database.transaction():
            processor.detector.store.follow()
            assert set(processor.detector.store.find(hash_ids(rows.id[blocked]), 0).outcomes.status) == {
                Status.DECLINED
            }
        monitor = processor.monitor.snapshot()
        assert monitor.cohorts.void.sum() == blocked.sum()
        figures = {each["name"]: each for each in monitor.rule_figures()}
        tiny = rows[(rows.amount < 3) & (rows.category == "digital") & ~blocked]
        assert figures["tiny"]["precision"] == pytest.approx(tiny.fraud.mean(), rel=0.1)
        assert (figures["stolen"]["hits"], figures["stolen"]["precision"]) == (blocked.sum(), None)

        versions.roll_back(storage, versions.kept_versions(storage)[0].version)
        rolled_back = streams.recovered(storage).monitor.rules.records["tiny"].totals
    assert rolled_back.hits == figures["tiny"]["hits"] and rolled_back.frauds < figures["tiny"]["frauds"]


def test_a_new_state_reports_a_misspelt_field_once_it_has_seen_some_rows(
    tmp_path, payments, caplog, monkeypatch
):
    monkeypatch.setattr(reloading, "INTERVAL", 0.02)
    alerts = AlertSettings(rules=write(tmp_path, ("abroad", "contry = 'US'", "review")))
    service = InProcess(StateSettings(state_dir=tmp_path), alerts=alerts)
    with (
        caplog.at_level(logging.ERROR),
        reloading.Reloader(service.service, lambda: alerts, None, Event()),
        service.running(),
    ):
        service.feed(streams.transactions(payments[:1_200]))
        service.until(lambda: service.service.metrics.values["settings_ok"] == 0)
    assert "did you mean 'country'" in caplog.text
    with pytest.raises(UserError, match="did you mean 'country'"):
        InProcess(service.service.state, service.broker, alerts=alerts).service.run()


def test_rules_lists_and_alert_settings_reload_while_it_serves(cluster, topics, tmp_path, payments):
    rule = ("stolen", "card in stolen", "block")
    config = tmp_path / "config.toml"
    config.write_text(f"rules = {json.dumps(str(write(tmp_path, rule, stolen='')))}")
    sent = iter(range(99))

    def decision():
        number = next(sent)
        cluster.send(
            topics.transactions,
            [{"id": number, "time": time.time(), "amount": 5, "card": "c", "merchant": "m"}],
        )
        return cluster.scores(topics.scores, number + 1)[-1]["decision"]

    with rig.Serving(
        *topics.flags(cluster), *FLAGS, "--state-dir", tmp_path / "state", "--config", config
    ) as service:
        assert decision() == "allow"
        (tmp_path / "stolen.txt").write_text("c\n")
        service.reaches("reloads", 1)
        assert decision() == "block"

        write(tmp_path, ("stolen", "card.count_huor > 1", "allow"))
        service.says("stay in force")
        assert (decision(), service.metrics()["settings_ok"]) == ("block", 0)
        assert service.metrics()['rule_hits{rule="stolen"}'] == 2

        config.write_text('policy = "threshold"\nthreshold = 0.25')
        service.reaches("reloads", 2)
        assert decision() == "allow"
        rig.until(lambda: service.metrics()["threshold"] == 0.25)
        service.process.send_signal(signal.SIGHUP)
        service.reaches("reloads", 3)
        assert (service.metrics()["settings_ok"], service.stop()) == (1, 0)
