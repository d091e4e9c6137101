import tomllib

import pytest
from click.testing import CliRunner
from exports import column, read, write

from stream_icll.cli import cli
from stream_icll.errors import UserError
from stream_icll.settings import Roles

CASES = [
    (
        "TRANSACTION_ID,TX_DATETIME,CUSTOMER_ID,TERMINAL_ID,TX_AMOUNT,TX_FRAUD\n"
        "0,2018-04-01 00:00:31,5,3,7.5,0",
        Roles(
            id="TRANSACTION_ID",
            time=("TX_DATETIME",),
            entity=("CUSTOMER_ID", "TERMINAL_ID"),
            amount="TX_AMOUNT",
            label="TX_FRAUD",
        ),
    ),
    (
        "Time,V1,Amount,Class\n0,1.5,2.5,0",
        Roles(time=("Time",), time_unit="s", amount="Amount", label="Class"),
    ),
    (
        "trans_date_trans_time,cc_num,amt,dob,trans_num,unix_time,merch_lat,is_fraud\n"
        "2019-01-01 00:00:18,27,4.97,1988-03-09,0b24,1325376018,36.1,0",
        Roles(
            time=("trans_date_trans_time",),
            entity=("cc_num",),
            amount="amt",
            id="trans_num",
            label="is_fraud",
        ),
    ),
    (
        "user_id,signup_time,purchase_time,purchase_value,class\n2,2015-02-24 22:55,2015-04-18 02:47,34,0",
        Roles(time=("purchase_time",), entity=("user_id",), amount="purchase_value", label="class"),
    ),
    (
        "Année,Date,Montant (€),card_type,zipMerchant,Is Fraud?\n2024,2024-01-01,5,visa,28007,No",
        Roles(time=("Date",), amount="Montant (€)", label="Is Fraud?"),
    ),
]


@pytest.mark.parametrize(("content", "roles"), CASES)
def test_inferred(tmp_path, content, roles):
    history = read(write(tmp_path, content))
    assert history.roles == roles
    assert f"--time {roles.time[0]}" in history.told


def test_flags_win_and_nothing_is_added_to_them(tmp_path):
    path = write(tmp_path, "step,card,merchant,amount,fee,isFraud,isFlaggedFraud\n2,a,7,1.5,2.5,1,0\n")
    flags = {"time": ("step",), "time_unit": "d", "label": "isFraud", "amount": "fee", "entity": ("card",)}
    history = read(path, **flags, ignore=("amount",))
    assert history.roles == Roles(**flags, ignore=("amount",))
    assert history.columns == ["card", "merchant", "fee", "isFlaggedFraud"]
    assert (history.told, history.dated, history.roles.time_unit) == ("", False, "d")
    assert column(history, "time")[0].timestamp() == 2 * 86_400


def test_without_time_or_label(tmp_path):
    history = read(write(tmp_path, "x,y\n9,1\n8,2\n"))
    assert "file order" in history.told
    assert [time.timestamp() for time in column(history, "time")] == [0, 1]
    assert (column(history, "fraud"), history.dated) == ([-1, -1], False)


def test_a_repeating_column_is_no_id(tmp_path):
    assert read(write(tmp_path, "id,time\n" + "7,1\n" * 9)).roles.id is None


def export(folder, **columns):
    """300 rows, each column's cell given by the row's number."""
    columns = {"time": lambda row: 1_700_000_000 + 60 * row} | columns
    return write(folder, [{name: cell(row) for name, cell in columns.items()} for row in range(300)])


def test_a_label_has_few_values(tmp_path):
    path = export(tmp_path, Target=lambda row: f"n{row % 40}", Labels=lambda row: int(row % 9 == 0))
    roles = read(path).roles
    assert (roles.label, roles.entity) == ("Labels", ("Target",))


def test_an_amount_is_the_largest_of_its_kind_or_else_is_asked_for(tmp_path):
    parts = {
        "Shipping Amount": lambda row: row % 2 * 3.5,
        "Net": lambda row: 9 + row,
        "Gross": lambda row: 10 + row,
    }
    assert read(export(tmp_path, **parts, Currency=lambda row: "EUR")).roles.amount == "Gross"
    with pytest.raises(UserError, match="could be any of 'price', 'value'"):
        read(export(tmp_path, price=lambda row: row % 7, value=lambda row: row % 5))


def test_an_entity_repeats_and_an_id_beats_a_name(tmp_path):
    path = export(
        tmp_path,
        customer_name=lambda row: f"n{row % 30}",
        customer_id=lambda row: row % 50,
        card_fingerprint=lambda row: f"f{row % 50}",
        device=lambda row: ("phone", "tablet")[row % 2],
        ip=lambda row: f"10.0.{row // 200}.{row % 200}",
        merchant_name=lambda row: f"m{row % 12}",
    )
    assert read(path).roles.entity == ("customer_id", "card_fingerprint", "merchant_name")
    assert read(path, keep=("customer_id",)).roles == read(path).roles


def test_without_an_entity_it_says_so_and_names_candidates(tmp_path):
    path = export(
        tmp_path,
        wallet=lambda row: f"w{row % 50}",
        speed=lambda row: row % 50 + 0.5,
        kind=lambda row: row % 3,
    )
    assert "costs most of the precision" in read(path).told
    assert read(path).told.endswith("repeat as one would: 'wallet'")


def test_label_times_are_found(tmp_path):
    history = read(
        export(tmp_path, label=lambda row: row % 2, LABEL_TIMESTAMP=lambda row: 1_800_000_000 + row)
    )
    assert (history.label_time, history.known[1], history.columns) == ("LABEL_TIMESTAMP", 1_800_000_001, [])


def test_init_proposes_segments_and_turns_none_on(tmp_path):
    path = export(
        tmp_path, country=lambda row: "ABC"[row % 3], note=lambda row: f"n{row}", size=lambda row: row % 3
    )
    CliRunner().invoke(cli, ["init", str(path), "-o", str(tmp_path / "c.toml")], catch_exceptions=False)
    text = (tmp_path / "c.toml").read_text()
    assert "segment" not in tomllib.loads(text)
    assert tomllib.loads(text.replace("# segment", "segment"))["segment"] == ["country"]


@pytest.mark.parametrize("order", [1, -1], ids=["above", "below"])
def test_names_are_found_beside_a_row_of_descriptions(tmp_path, order):
    heads = ["Payment number,When it was paid,What was paid in all", "id,time,amount"][::order]
    history = read(write(tmp_path, "\n".join([*heads, "t1,1700000000,5.5", "t2,1700000060,6.5"])))
    assert (column(history, "amount"), history.set_aside) == ([5.5, 6.5], [])


@pytest.mark.parametrize("damaged", [3, 290])
def test_one_rounded_card_is_missing_and_reported(tmp_path, damaged):
    history = read(export(tmp_path, card=lambda row: "4.71E+23" if row == damaged else f"c{row % 20}"))
    assert [row for row, card in enumerate(column(history, "card")) if card is None] == [damaged]
    assert f"line {damaged + 2}: '4.71E+23' in 'card' has lost digits" in history.told


@pytest.mark.parametrize("time_format", [None, "%Y-%m-%d %H:%M %Z"])
def test_a_zones_name_is_read_unless_it_is_ambiguous(tmp_path, time_format):
    path = write(tmp_path, "time,x\n2025-03-30 01:30 CET,1\n2025-03-30 03:30 CEST,2\n")
    assert [str(time) for time in column(read(path, time_format=time_format), "time")] == [
        "2025-03-30 00:30:00+00:00",
        "2025-03-30 01:30:00+00:00",
    ]
    with pytest.raises(UserError, match="IST in 'time' names several time zones"):
        read(write(tmp_path, "time,x\n2025-03-30 01:30 IST,1\n"), time_format=time_format)
