"""Every form of an export gives the clean file's result."""

import csv
import gzip
import json
import random
import tempfile
import zipfile
from datetime import timedelta, timezone
from decimal import Decimal
from xml.sax.saxutils import escape

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from exports import as_csv, column, read, respell, transactions, write

from stream_icll.errors import UserError
from stream_icll.files import open_history, reader, text
from stream_icll.settings import FileSettings, Roles

ROWS = transactions()
CLEAN = as_csv(ROWS)
LINES = CLEAN.splitlines(keepends=True)


def european(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


def spelled(**spellings):
    return as_csv(respell(ROWS, **spellings))


def timed(pattern):
    return spelled(time=lambda time: time.strftime(pattern))


def split(**patterns):
    rows = [{name: row["time"].strftime(pattern) for name, pattern in patterns.items()} for row in ROWS]
    return as_csv(
        [{k: v for k, v in row.items() if k != "time"} | parts for row, parts in zip(ROWS, rows, strict=True)]
    )


FORMS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "tabs": as_csv(ROWS, delimiter="\t"),
    "pipes": as_csv(ROWS, delimiter="|"),
    "european": as_csv(respell(ROWS, amount=european, distance=european), delimiter=";"),
    "bom and crlf": "\ufeff" + as_csv(ROWS, lineterminator="\r\n"),
    "no last newline": CLEAN.rstrip(),
    "all quoted": as_csv(ROWS, quoting=csv.QUOTE_ALL),
    "single quotes": as_csv(ROWS, quoting=csv.QUOTE_NONNUMERIC, quotechar="'"),
    "some single quotes": spelled(card="'{}'".format, amount="'{}'".format),
    "padding": spelled(card=" {} ".format, distance=" {} ".format),
    "index": "".join(f"{row - 1 if row else ''},{line}" for row, line in enumerate(LINES)),
    "title": "Card payments, March\n\n" + CLEAN,
    "padded title": "Card payments,,,,,,\n,,,,,,\n" + CLEAN,
    "empty rows": "\n,,,,,,\n".join(LINES),
    "rows end in a comma": LINES[0] + "".join(line[:-1] + ",\n" for line in LINES[1:]),
    "newest first": as_csv(ROWS[::-1]),
    "dollars": spelled(amount="${:,.2f}".format),
    "accounting": spelled(amount=lambda x: f"({-x:,.2f})" if x < 0 else f"{x:,.2f} USD"),
    **{
        f"labels {fraud}": spelled(fraud=[clean, fraud].__getitem__)
        for clean, fraud in [("0.0", "1.0"), ("FALSE", "TRUE"), ("No", "Yes"), ("N", "Y"), ("legit", "fraud")]
    },
    "zone": spelled(time=lambda time: time.astimezone(timezone(timedelta(hours=-5))).isoformat()),
    "epoch": spelled(time=lambda time: int(time.timestamp())),
    "epoch ms": spelled(time=lambda time: int(time.timestamp()) * 1000),
    **{
        pattern: timed(pattern)
        for pattern in [
            "%FT%TZ",
            "%m/%d/%Y %H:%M",
            "%d.%m.%y %T",
            "%m/%d/%Y %I:%M %p",
            "%d-%b-%Y %R",
            "%Y%m%d%H%M%S",
        ]
    },
    "date and time": split(Date="%d/%m/%Y", Time="%I:%M %p"),
    "year to time": split(Year="%Y", Month="%m", Day="%d", Time="%H:%M"),
    "year to minute": split(year="%Y", month="%m", day="%d", hour="%H", minute="%M"),
    "json lines": "\n".join(json.dumps(row, default=str) for row in ROWS),
}


@pytest.mark.parametrize("form", FORMS)
def test_form(tmp_path, form):
    history = read(write(tmp_path, FORMS[form]))
    assert history.records == ROWS
    assert (history.rows, history.frauds, history.legitimate, history.set_aside) == (40, 6, 34, [])
    assert (history.dated, history.span) == (True, 19 * 611 * 60)


def test_another_encoding(tmp_path):
    assert read(write(tmp_path, CLEAN.encode("cp1252")), encoding="cp1252").records == ROWS


def test_several_files_in_any_order_and_zipped(tmp_path):
    late = write(tmp_path, ROWS[:19:-1], "a.csv")
    early = write(
        tmp_path, as_csv([dict(reversed(row.items())) for row in ROWS[:20]], delimiter=";"), "b.csv"
    )
    assert read(late, early).records == ROWS
    with zipfile.ZipFile(tmp_path / "both.zip", "w") as archive:
        archive.write(late, "a.csv")
        archive.write(early, "../b.csv")
        archive.writestr("README.txt", "Exported in March")
        archive.writestr("__MACOSX/._a.csv", "\0")
    history = read(tmp_path / "both.zip")
    assert history.records == ROWS
    assert "Skipped 'README.txt'" in history.told


def test_row_numbers_run_on_across_files_and_columns_may_differ(tmp_path):
    first = write(tmp_path, "time,a\n5,1\n\n6,2\n", "1.csv")
    history = read(first, write(tmp_path, "time,b\n1,x\n", "2.csv"))
    assert [(r["id"], r["a"], r["b"]) for r in history.records] == [
        ("2", None, "x"),
        ("0", 1, None),
        ("1", 2, None),
    ]
    assert "2.csv lacks 'a'" in history.told


def test_parquet(tmp_path):
    table = pa.Table.from_pylist(respell(ROWS, fraud=bool, amount=lambda x: Decimal(str(x))))
    table = table.set_column(3, "shop", table["shop"].dictionary_encode())
    pq.write_table(table, tmp_path / "export.parquet")
    records = read(tmp_path / "export.parquet").records
    assert respell(records, amount=lambda x: round(x, 2)) == ROWS


def test_nested_values_get_dotted_names_and_numeric_cards_stay_exact(tmp_path):
    rows = [{"time": 1, "card": {"id": 2**63 - 1, "bank": {"age": 3}}, "user": 596.0, "tags": ["a"]}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "export.parquet")
    for path in (tmp_path / "export.parquet", write(tmp_path, json.dumps(rows[0]))):
        (record,) = read(path).records
        assert (record["card.id"], record["card.bank.age"], record["user"]) == (str(2**63 - 1), 3, "596")
        assert record["tags"] == '["a"]'


def workbook(path, first_line=1, **sheets):
    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        if hasattr(value, "timestamp"):
            return f'<c s="1"><v>{value.timestamp() / 86_400 + 25_569}</v></c>'
        return f"<c><v>{value}</v></c>"

    def sheet(rows):
        lines = (f'<row r="{n}">{"".join(map(cell, row))}</row>' for n, row in enumerate(rows, first_line))
        return f"<worksheet><sheetData>{''.join(lines)}</sheetData></worksheet>"

    def linked(kind, **targets):
        each = (
            f'<Relationship Id="{id_}" Type="{links}/{kind}" Target="{to}"/>' for id_, to in targets.items()
        )
        return f"<Relationships>{''.join(each)}</Relationships>"

    links = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    listed = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
    parts = {
        "_rels/.rels": linked("officeDocument", a="xl/workbook.xml"),
        "xl/workbook.xml": f'<workbook xmlns:r="{links}"><sheets>{listed}</sheets></workbook>',
        "xl/_rels/workbook.xml.rels": linked(
            "worksheet", **{name: f"worksheets/{name}.xml" for name in sheets}
        ),
        "xl/styles.xml": '<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs></styleSheet>',
        **{f"xl/worksheets/{name}.xml": sheet(rows) for name, rows in sheets.items()},
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return path


def test_xlsx(tmp_path):
    rows = respell(ROWS, card=lambda card: 4567.0 if card == "4567" else card)
    cells = [["Card payments"], list(ROWS[0]), *(row.values() for row in rows), ["Total"]]
    history = read(
        workbook(tmp_path / "export.xlsx", first_line=3, Notes=[["Exported in March"]], Payments=cells)
    )
    assert history.records == ROWS
    assert [reject.line for reject in history.set_aside] == [45]


def test_a_workbook_with_several_tables_asks_which(tmp_path):
    march, april = ([list(ROWS[0]), *(row.values() for row in rows)] for rows in (ROWS[:4], ROWS[4:]))
    path = workbook(tmp_path / "export.xlsx", March=march, April=april)
    with pytest.raises(UserError, match="sheets 'March', 'April'; choose with --sheet"):
        read(path)
    with pytest.raises(UserError, match="no 'May'; it has 'March', 'April'"):
        read(path, sheet=("May",))
    assert read(path, sheet=("March",)).records == ROWS[:4]
    assert read(path, sheet=("March", "April")).records == ROWS


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(text, "PIECE", 3_000)
    monkeypatch.setattr(reader, "CHUNK_ROWS", 64)


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("", "2.5", [None, 2.5]),
        ("?", "x", [None, "x"]),
        ("7", "U", ["7", "U"]),
        ("28007", "01234", ["28007", "01234"]),
        ("7", "1234567890123456789", ["7", "1234567890123456789"]),
        ("1.234", "1.234,5", [1234, 1234.5]),
        ("1,234", "2.5", [1234, 2.5]),
        ("1.234", "5.678", [1.234, 5.678]),
    ],
)
def test_the_last_row_can_decide_a_type(tmp_path, small_pieces, early, late, expected):
    rows = [{"time": row, "x": early if row < 1_999 else late} for row in range(2_000)]
    values = column(read(write(tmp_path, rows)), "x")
    assert values == [expected[0]] * 1_999 + [expected[1]]


def test_the_last_row_can_decide_the_day_order(tmp_path, small_pieces):
    history = read(write(tmp_path, "date,x\n" + "01/02/2024,1\n" * 999 + "13/02/2024,1\n"))
    assert {time.month for time in column(history, "time")} == {2}
    assert history.roles.time_format == "%d/%m/%Y"


@pytest.mark.parametrize("seed", range(8))
def test_shuffled_and_damaged_rows_are_all_accounted_for(tmp_path, small_pieces, seed):
    rng = random.Random(seed)
    rows = respell(transactions(400, seed), shop=lambda shop: rng.choice([shop] * 9 + ['say "hi",\nbye']))
    rng.shuffle(rows)
    content, broken = LINES[0], []
    for row in rows:
        content += as_csv([row]).removeprefix(LINES[0]) + rng.choice([""] * 20 + ["\n"])
        if rng.random() < 0.02 and len(broken) < 10:
            broken.append(content.count("\n") + 1)
            content += rng.choice(["t,2024-03", 't,2024-03-05,1,"open,1,1,0', LINES[0][:-1], "1," * 8]) + "\n"
    history = read(write(tmp_path, content))
    assert history.records == sorted(rows, key=lambda row: row["time"])
    assert [reject.line for reject in history.set_aside] == broken
    assert all(f"line {line}:" in history.told for line in broken)


def test_chunks_repeat_and_the_spill_is_private_and_removed(tmp_path, small_pieces, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    paths = [write(tmp_path, transactions(150))]
    with open_history(paths, Roles(), FileSettings(), notify=print) as history:
        for _ in range(2):
            assert [len(chunk.ids) for chunk in history.chunks()] == [64, 64, 22]
        assert [path.stat().st_mode & 0o777 for path in tmp_path.glob("stream-icll-*")] == [0o700]
        digest = history.digest
    assert list(tmp_path.iterdir()) == paths
    with open_history([write(tmp_path, ROWS)], Roles(), FileSettings(), notify=print) as history:
        assert len(digest) == 8 and history.digest != digest


def test_odd_names_stay_text_when_sorting(tmp_path):
    name = 'a"; DROP TABLE history; --'
    history = read(
        write(tmp_path, [{"time": 2, name: 1, "row": 5}, {"time": 1, name: 2, "row": 6}], "it's *.csv")
    )
    assert (column(history, name), column(history, "row")) == ([2, 1], [6, 5])
