import pytest
from exports import column, read, write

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
