"""What cannot be read safely is refused in a line or two that name the cause and the fix."""

import gzip
import zipfile

import pytest
from exports import as_csv, column, read, transactions, write

from stream_icll.errors import UserError

CLEAN = as_csv(transactions())
REFUSALS = [
    ("", {}, "is empty"),
    ("time,amount\n", {}, "no transactions"),
    ("2024-01-01,5.5\n2024-01-02,6.5\n", {}, "add a header"),
    ("time,a,a\n1,2,3\n", {}, "2 columns named 'a'"),
    (CLEAN.encode("cp1252"), {}, "--encoding"),
    (CLEAN.encode("utf-16-le"), {}, "--encoding"),
    (CLEAN, {"encoding": "klingon"}, "klingon is not known"),
    (gzip.compress(CLEAN.encode())[:-30], {}, "complete"),
    (b"PAR1 and no more", {}, "Cannot read"),
    (b"PK\x03\x04 and no more", {}, "Cannot read"),
    ('[{"time": 1}]', {}, "one object per line"),
    ("x" * (4 << 20), {}, "a line of over"),
    (",".join(f"c{n}" for n in range(2_001)) + "\n", {}, "over 2,000 columns"),
    (CLEAN, {"amount": "amont"}, "no column 'amont'; did you mean 'amount'"),
    (CLEAN, {"amount": "fraud", "label": "fraud"}, "two roles"),
    (CLEAN, {"time_format": "dd/mm/yyyy"}, "not a strptime format"),
    (CLEAN + "1,2\n" * 11, {}, "11 of 51 rows .* line 42: 2 fields instead of 7"),
    ("time,isFraud,isFlaggedFraud\n1,0,0\n", {}, "'isFraud', 'isFlaggedFraud'; choose with --label"),
    ("step,amount\n1,5\n", {}, "--time-unit"),
    ("timestamp,amount\n45356.375,5\n", {}, "--time-unit"),
    ("time,amount\nnoon,5\n", {}, "line 2: cannot read the time 'noon'.*--time-format"),
    ("date,amount\n01/02/2024,5\n", {}, "line 2: '01/02/2024' .* --time-format '%d/%m/%Y' or '%m/%d/%Y'"),
    ("date,amount\n13/02/2024,5\n02/13/2024,5\n", {}, "day comes first .* line 2.* line 3"),
    ("date,amount\n02/13/2024,5\n", {"time_format": "%d/%m/%Y"}, "does not fit"),
    ("time;amount\n1;5\n2;1.234\n", {}, "line 3: '1.234' .* --decimal"),
    ("time;amount\n1;1,234\n", {}, "line 2: '1,234' .* --decimal"),
    ("time,label\n1,good\n2,bad\n", {}, "'good', 'bad'.*--fraud-value"),
    ("time,label\n1,0\n2,1\n3,2\n", {}, "line 4: unknown label '2'"),
    ("time,label\n1,good\n2,bad\n3,odd\n", {"fraud_value": "bad"}, "line 4: unknown label 'odd'"),
    ("time,label\n1,good\n2,bad\n", {"fraud_value": "evil"}, "none of them is --fraud-value 'evil'"),
    ("time,card\n1,4.11111E+15\n", {}, "lost digits"),
    ("time,label,seen\n1,1,2024-01-01\n", {"label_time": "seen"}, "same form and unit"),
]


@pytest.mark.parametrize(("content", "options", "message"), REFUSALS, ids=[case[2] for case in REFUSALS])
def test_refusal(tmp_path, content, options, message):
    with pytest.raises(UserError, match=message) as error:
        read(write(tmp_path, content), **options)
    assert str(error.value).count("\n") < 2


def test_paths(tmp_path):
    path = write(tmp_path, CLEAN)
    for paths, message in [
        ([tmp_path / "no.csv"], "No such file"),
        ([tmp_path], "directory"),
        ([path] * 2, "twice"),
    ]:
        with pytest.raises(UserError, match=message):
            read(*paths)


def test_zip_bomb(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", "0" * (11 << 20))
    with pytest.raises(UserError, match="times its size"):
        read(tmp_path / "bomb.zip")


def test_the_suggested_flags_settle_it(tmp_path):
    path = write(tmp_path, "date;amount;label\n01/02/2024;1.234;good\n02/02/2024;?;bad\n03/02/2024;5;\n")
    history = read(path, time_format="%d/%m/%Y", decimal=",", fraud_value="bad")
    assert [time.month for time in column(history, "time")] == [2, 2, 2]
    assert (column(history, "amount"), column(history, "fraud")) == ([1234, None, 5], [0, 1, -1])


def test_a_row_set_aside_keeps_its_number_and_spoils_no_column(tmp_path):
    good = "2024-01-01,1,2\n" * 2
    history = read(
        write(tmp_path, f'date,x,amount\n{good}1,2\n12,a,3\n2024-01-01,b,lots\n{good}2024-01-01,1,"2')
    )
    assert (column(history, "id"), column(history, "x")) == (["0", "1", "5", "6"], [1.0] * 4)
    assert [reject.line for reject in history.set_aside] == [4, 5, 6, 9]
