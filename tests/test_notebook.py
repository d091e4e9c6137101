"""The library on data frames, with entities."""

import doctest
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner
from sklearn.metrics import average_precision_score

import stream_icll
from stream_icll import StreamingICLL, UserError
from stream_icll.cli import cli


def test_the_manuals_examples_run():
    failed, attempted = doctest.testfile(
        str(Path(__file__).parents[1] / "docs/notebook.md"), module_relative=False
    )
    assert attempted > 10
    assert not failed


def test_a_frame_gives_what_the_command_does(payments, tmp_path):
    rows = payments[:4_000].assign(
        time=lambda rows: pd.to_datetime(rows.time + rows.index / 1e3, unit="s").dt.round("ms")
    )
    rows.to_csv(tmp_path / "history.csv", index=False)
    flags = [
        "--label-delay",
        "6h",
        "--entity",
        "card",
        "--entity",
        "merchant",
        "--block-above",
        "0.9",
        "--json",
    ]
    outputs = ["--scores", str(tmp_path / "scores.csv"), "--report", str(tmp_path / "report.html")]
    printed = CliRunner().invoke(cli, ["backtest", str(tmp_path / "history.csv"), *flags, *outputs]).stdout
    written = pd.read_csv(tmp_path / "scores.csv", dtype={"id": str, "score": "float32"})

    shuffled = rows.sample(frac=1, random_state=0).astype({"country": "category"})
    (tmp_path / "config.toml").write_text(
        'label_delay = "2d"\nblock_above = 0.9\nbootstrap = "elsewhere:9092"'
    )
    settings = {"config": tmp_path / "config.toml", "label_delay": "6h", "entity": ("card", "merchant")}
    for frame in (shuffled, shuffled.set_index("id"), pa.Table.from_pandas(shuffled, preserve_index=False)):
        result = stream_icll.backtest(frame, **settings)
        assert result.figures == json.loads(printed)
        assert result.scores.id.tolist() == shuffled.id.tolist()
        columns = ["score", "decision", "reasons"]
        pd.testing.assert_frame_equal(
            result.scores.set_index("id").loc[written.id, columns], written.set_index("id")[columns]
        )
    assert result.report.replace("of a table", "of history.csv") == (tmp_path / "report.html").read_text()


def test_a_row_that_is_set_aside_moves_no_other_score(payments):
    rows = payments[:600].astype({"amount": object})
    rows.loc[5, "amount"] = "refused"
    rows.index += 100
    told = []
    scores = stream_icll.backtest(rows, label_delay="1h", notify=told.append).scores
    assert scores.id.to_dict() == rows.id.drop(105).to_dict()
    assert "cannot read the amount 'refused'" in "\n".join(told)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"label_dalay": "1d"}, "did you mean label_delay"),
        ({"label_delay": 7}, "not a duration"),
        ({"threshold": 0.3}, "no effect without --policy threshold"),
        ({"bootstrap": "somewhere"}, "no effect here"),
        ({"entity": "crad"}, "did you mean 'card'"),
        ({"labels": [1, 0]}, "DataFrame or an Arrow table"),
    ],
)
def test_a_mistake_is_named(payments, settings, cause):
    with pytest.raises(UserError, match=cause):
        stream_icll.backtest(payments[:300], **settings)


def test_entities_give_the_library_the_lead(payments):
    X, y = payments[:10_000].drop(columns=["id", "fraud"]), payments.fraud[:10_000]

    def precision(model, X):
        scores = []
        for start in range(0, len(X), 100):
            scores.append(model.predict_proba_many(X[start : start + 100])[True])
            if start >= 300:  # the labels come three batches late
                model.learn_many(X[start - 300 : start - 200], y[start - 300 : start - 200])
        return average_precision_score(y[4_000:], pd.concat(scores)[4_000:])

    with_histories = StreamingICLL(time="time", entities=["card", "merchant"], amount="amount")
    assert precision(with_histories, X) > precision(StreamingICLL(), X.drop(columns="time")) + 0.05


def test_a_payment_is_scored_once_and_the_model_can_be_pickled(payments):
    X, y = payments[:2_000].drop(columns="fraud"), payments.fraud[:2_000]
    model = StreamingICLL(time="time", entities=["card"], amount="amount").clone()
    model.learn_many(X[:1_900], y[:1_900])
    copy = pickle.loads(pickle.dumps(model))
    rows = X[1_900:].to_dict("records")
    scores = [model.predict_proba_one(row)[True] for row in rows]
    assert [copy.predict_proba_one(row)[True] for row in rows] == scores
    model.learn_one(rows[0], True)
    assert np.array_equal(model.predict_proba_many(X[1_900:])[True], scores)
    with pytest.raises(ValueError, match="no readable time in 'time'"):
        model.predict_one({"card": 1})
    with pytest.raises(ValueError, match="need a time"):
        StreamingICLL(entities=["card"])
