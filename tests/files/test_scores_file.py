import csv

import pyarrow as pa
import pytest

from stream_icll.errors import UserError
from stream_icll.files import ScoresFile


def test_text_never_becomes_a_formula(tmp_path):
    risky, safe = ["=1+1", "+A1", "-1+1", "@SUM(1)", " =1", "\tx"], ["-17", "007", 'a,"b"\n=c', ""]
    with ScoresFile(tmp_path / "scores.csv") as scores:
        for ids in (risky, safe):
            scores.write(pa.table({"id": ids, "=score": [-0.5] * len(ids)}))
    with (tmp_path / "scores.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["id", "'=score"]
    assert rows == [[cell, "-0.5"] for cell in [f"'{cell}" for cell in risky] + safe]


def test_a_failed_run_leaves_the_earlier_file(tmp_path):
    (tmp_path / "scores.csv").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), ScoresFile(tmp_path / "scores.csv") as scores:
        scores.write(pa.table({"id": ["a"]}))
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_an_unwritable_path_fails_before_the_work(tmp_path):
    for path in (tmp_path / "no" / "scores.csv", tmp_path):
        with pytest.raises(UserError, match="Cannot write"), ScoresFile(path):
            pytest.fail("opened")
