import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_icll.errors import UserError
from stream_icll.files import open_history
from stream_icll.settings import FileSettings, Roles

ROW = np.arange(40_000)
FRAUD = ROW % 200 == 7
NOISE = np.random.default_rng(0).random(len(ROW))


def check(tmp_path, values, labels=FRAUD, ignore=(), keep=()):
    pq.write_table(pa.table({"time": ROW, "label": labels, "noise": NOISE, "x": values}), tmp_path / "f")
    with open_history(
        [tmp_path / "f"], Roles(ignore=ignore), FileSettings(keep=keep), notify=print
    ) as history:
        history.refuse_leaks()


LEAKS = {
    "filled": pa.array(ROW.astype(str), mask=~FRAUD),
    "empty": pa.array(NOISE, mask=FRAUD),
    "fraud type": np.where(FRAUD, 1 + ROW % 3, 0),
    "one code among many": np.where(FRAUD, 5, ROW % 5 * 2),
    "case number": np.where(FRAUD, np.char.add("case", ROW.astype(str)), "none"),
    "high": NOISE + FRAUD,
    "low": NOISE - FRAUD,
    "all but one": FRAUD & (ROW != 39_807),
}
INNOCENT = {
    "precise but partial": NOISE + (FRAUD & (NOISE < 0.9)),
    "complete but imprecise": FRAUD | (ROW % 2_000 == 1),
    "unique": np.char.add("ref", ROW.astype(str)),
    "constant": np.zeros(len(ROW)),
    "missing": pa.nulls(len(ROW)),
}


@pytest.mark.parametrize("kind", LEAKS)
def test_leak(tmp_path, kind):
    with pytest.raises(UserError, match=r"(?s)'x' gives the label away.*--ignore x.*--keep x"):
        check(tmp_path, LEAKS[kind])


@pytest.mark.parametrize("kind", INNOCENT)
def test_no_leak(tmp_path, kind):
    check(tmp_path, INNOCENT[kind])


def test_either_flag_lets_it_run(tmp_path):
    check(tmp_path, FRAUD, ignore=("x",))
    check(tmp_path, FRAUD, keep=("x",))


def test_too_few_frauds_prove_nothing(tmp_path):
    check(tmp_path, ROW < 29, labels=ROW < 29)


def test_with_only_frauds_labelled(tmp_path):
    with pytest.raises(UserError, match="gives the label away"):
        check(tmp_path, FRAUD, labels=pa.array(FRAUD, mask=~FRAUD))
