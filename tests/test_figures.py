"""A backtest says what it judged, and when its figures mean little."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import stream_icll
from stream_icll.cli import cli
from stream_icll.errors import UserError
from stream_icll.offline.judging import beats_chance
from stream_icll.offline.metrics import ranking_metrics


@pytest.fixture(scope="module")
def rows(payments):
    return payments[:5_000]


def figures(frame, **settings):
    return stream_icll.backtest(frame, label_delay="6h", notify=lambda _: None, **settings).figures


@pytest.fixture(scope="module")
def full(rows):
    return figures(rows)


def test_it_says_what_it_judged_and_leads_with_the_rows_after_the_warm_up(rows, full):
    judged = full["judged"]
    assert (judged["rows"], judged["base_rate"]) == (len(rows), rows.fraud.mean())
    assert np.datetime64(judged["last"][:-1], "s").astype(int) == rows.time.max()
    warm = full["after_warm_up"]
    assert warm["rows"] == len(rows) - full["warming_up"] == sum(each["rows"] for each in full["periods"])
    assert warm["recall"] > full["recall"]
    assert full["cautions"] == []


@pytest.mark.parametrize("form", ["file", "column"])
def test_one_reversed_dispute_does_not_make_a_list_cover_the_history(rows, form):
    told = rows.fraud.where(rows.fraud == 1)
    told[rows.index[rows.fraud == 0][900]] = 0
    if form == "file":
        result = figures(rows.drop(columns="fraud"), labels=rows.assign(fraud=told).dropna()[["id", "fraud"]])
    else:
        result = figures(rows.assign(fraud=told))
    assert result["judged"]["rows"] == len(rows)
    assert result["judged"]["taken_as_legitimate"] == len(rows) - rows.fraud.sum() - 1
    assert result["average_precision"] < 0.9


def test_labels_that_cover_a_period_leave_the_rest_out(rows):
    judged = figures(rows.drop(columns="fraud"), labels=rows[:2_000][["id", "fraud"]])["judged"]
    assert (judged["rows"], judged["left_out"], judged["taken_as_legitimate"]) == (2_000, 3_000, 0)


def test_an_unknown_value_is_suggested_and_then_neither_judged_nor_learned(rows):
    unsure = rows[:2_000].assign(fraud=np.where(np.arange(2_000) % 3 == 0, 2, rows.fraud[:2_000]))
    with pytest.raises(UserError, match="--unknown-value 2"):
        figures(unsure)
    assert figures(unsure, unknown_value=2)["judged"]["left_out"] == 667


def test_a_later_period_that_is_only_chance_is_named(rows):
    shuffled = rows.fraud.to_numpy().copy()
    shuffled[2_500:] = np.random.default_rng(0).random(2_500) < 0.02
    result = figures(rows.assign(fraud=shuffled))
    assert result["periods"][0]["beats_chance"]
    assert not result["periods"][-1]["beats_chance"]
    assert "no better than chance" in result["cautions"][-1]


@pytest.mark.parametrize(("count", "caution"), [(400, "never finished warming up"), (2_000, "Only ")])
def test_a_handful_of_frauds_is_named(rows, count, caution):
    assert caution in figures(rows[:count])["cautions"][0]


def test_random_rankings_seldom_beat_chance():
    rng = np.random.default_rng(0)
    fraud = np.arange(3_000) < 20
    verdicts = [beats_chance(ranking_metrics(fraud, rng.random(3_000))[0], 20, 3_000) for _ in range(300)]
    assert 0.01 < np.mean(verdicts) < 0.1


def test_a_refund_is_totalled_apart(rows, full):
    refunded = rows.assign(amount=rows.amount.mask(rows.index == rows.fraud.idxmax(), -50_000))
    result = figures(refunded)
    assert result["money_in_fraudulent_refunds"] == 50_000
    assert result["money_caught"] + result["money_missed"] < full["money_caught"] + full["money_missed"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows.assign(fraud=0), "No row is labelled as fraud"),
        (lambda rows: rows.drop(columns="time").sort_values("fraud"), "grouped by their label"),
    ],
)
def test_what_cannot_be_judged_is_refused(rows, change, cause):
    with pytest.raises(UserError, match=cause):
        figures(change(rows))


def test_the_command_prints_the_basis_first_and_the_cautions_last(rows, tmp_path):
    rows[:2_000].to_csv(tmp_path / "few.csv", index=False)
    for command in (["backtest"], ["compare", "--method", "flat", "-o", str(tmp_path / "winner.toml")]):
        arguments = [*command, str(tmp_path / "few.csv"), "--label-delay", "6h"]
        lines = CliRunner().invoke(cli, arguments, catch_exceptions=False).stdout.splitlines()
        assert lines[0].startswith("Judged 2,000 transactions from 2026-01-05")
        assert lines[-1].startswith("Only ")
        assert json.loads(CliRunner().invoke(cli, [*arguments, "--json"]).stdout)["cautions"] == lines[-1:]
