import numpy as np
import pytest
from exports import column, read, write

from stream_icll.errors import UserError

HISTORY = "id,time,amount\n7,1,5\n007,2,5\n8,3,5\n9,4,5\n"


def labelled(tmp_path, labels, history=HISTORY, **options):
    return read(write(tmp_path, history), labels_file=write(tmp_path, labels, "labels"), **options)


def test_label_time_column(tmp_path):
    history = read(write(tmp_path, "time,label,seen,x\n1,1,3,0\n2,0,,0\n"), label_time="seen", time_unit="h")
    np.testing.assert_equal(history.known, [3 * 3600, np.nan])
    assert history.columns == ["x"]


def test_the_latest_label_wins_and_unknown_ids_are_told(tmp_path):
    history = labelled(tmp_path, "id,label,time\n7,0,30\n7,1,20\n8,0,40\n8,1,40\n99,1,50\n")
    assert column(history, "fraud") == [0, -1, 1, -1]
    np.testing.assert_equal(history.known, [30, np.nan, 40, np.nan])
    assert (history.frauds, history.legitimate) == (1, 1)
    assert "1 of 3 labelled ids are not in the history, such as '99'" in history.told


@pytest.mark.parametrize(
    "labels",
    [
        "id\n007\n9\n",
        "007\n9\n",
        "id\n007\n9.0\n",
        '{"id": "007"}\n{"id": 9}',
        "id;reason\n007;lost\n9;stolen\n",
    ],
)
def test_ids_alone_are_frauds(tmp_path, labels):
    assert column(labelled(tmp_path, labels), "fraud") == [-1, 1, -1, 1]


def test_a_label_column_is_found_under_any_name(tmp_path):
    assert column(labelled(tmp_path, "id,confirmed\n7,no\n8,yes\n"), "fraud") == [0, -1, 1, -1]
    with pytest.raises(UserError, match="--fraud-value"):
        labelled(tmp_path, "id,status\n7,cleared\n8,upheld\n")


def test_the_file_replaces_the_label_column(tmp_path):
    history = labelled(tmp_path, "id\n1\n", "time,is_fraud,x\n1,1,0\n2,0,0\n")
    assert (column(history, "fraud"), history.columns) == ([-1, 1], ["x"])


def test_dates_follow_the_history_unless_they_show_otherwise(tmp_path):
    history = "id,date\na,13/01/2024\n"
    assert (
        labelled(tmp_path, "id,date\na,01/02/2024\n", history).known
        == labelled(tmp_path, "id,date\na,02/01/2024\nb,02/13/2024\n", history).known
        == [1_706_745_600]
    )


@pytest.mark.parametrize(
    ("labels", "message"), [("id\nx\n", "No id in the labels file"), ("card,label\n7,1\n", "no id column")]
)
def test_labels_that_match_nothing(tmp_path, labels, message):
    with pytest.raises(UserError, match=message):
        labelled(tmp_path, labels)
