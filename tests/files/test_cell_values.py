import random
from datetime import UTC, date, datetime
from math import nan

import numpy as np
import pyarrow as pa
import pytest

from stream_icll.schema.numbers import parse_amounts
from stream_icll.schema.outcomes import parse_labels
from stream_icll.schema.times import parse_times
from stream_icll.settings import Roles

MOMENT = datetime(2015, 2, 24, 22, 55, tzinfo=UTC).timestamp()
MIDNIGHT = MOMENT - 82_500


@pytest.mark.parametrize("copies", [1, 100])  # short and long columns take different routes
@pytest.mark.parametrize(
    ("cells", "roles", "expected"),
    [
        (["2015-02-24T22:55:00.25"], {}, MOMENT + 0.25),
        (["2015-02-25T04:25+05:30"], {}, MOMENT),
        (["2015-02-24 22:55:00 UTC"], {}, MOMENT),
        (["2/24/2015 10:55 PM"], {}, MOMENT),
        (["2/24/2015 12:00 AM"], {}, MIDNIGHT),
        (["Feb 24, 2015 19:25 -0330"], {}, MOMENT),
        ([date(2015, 2, 24)], {}, MIDNIGHT),
        ([int(MOMENT)], {}, MOMENT),
        ([str(int(MOMENT) * 1000)], {}, MOMENT),
        (["1.5"], {"time_unit": "h"}, 5400),
        ([1500], {"time_unit": "ms"}, 1.5),
        ([20150224], {"time_format": "%Y%m%d"}, MIDNIGHT),
        (["2015-02-24T22:55Z"], {"time_format": "%d/%m/%Y"}, MOMENT),
        (["24/02/15 10:55 pm"], {"time_format": "%d/%m/%y %H:%M"}, MOMENT),
        (["24.02.2015 22h55"], {"time_format": "%d.%m.%Y %Hh%M"}, MOMENT),
        ([2015, 2.0, "24", "22:55"], {}, MOMENT),
        ([datetime(2015, 2, 24), "22:55"], {}, MOMENT),
        (["2015-02-24", None], {}, nan),
        ([20151345], {"time_format": "%Y%m%d"}, nan),
        (["2/24/2015"], {"time_format": "%d/%m/%Y"}, nan),
        *(
            ([bad], {}, nan)
            for bad in ["2/3/2015", "2015-02-30", "2/24/2015 25:00", "inf", 1e308, True, None]
        ),
    ],
)
def test_times(cells, roles, expected, copies):
    seconds = parse_times([pa.array([cell] * copies) for cell in cells], Roles(**roles))
    np.testing.assert_equal(seconds, [expected] * copies)


@pytest.mark.parametrize("copies", [1, 100])
@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *((cell, 1234.5) for cell in ["1,234.50", "1.234,50", "1 234,5 €", "CHF 1'234.50", "R$ 1.234,50"]),
        *((cell, -77) for cell in ["$-77.00", "-$77", "($77.00)", "77,00-", "\u221277", -77]),
        ("1,23,456.00", 123_456),
        ("1.234", 1.234),
        ("0,125", 0.125),
        *((cell, nan) for cell in ["1,234", "1,2,3", "1_000", "?", "", "inf", "1e999", "ten", None, True]),
    ],
)
def test_amounts(cell, expected, copies):
    np.testing.assert_equal(parse_amounts(pa.array([cell] * copies)), [expected] * copies)


@pytest.mark.parametrize(
    ("cells", "fraud_value", "expected"),
    [
        ([1.0, 0.0, nan, 0.5], None, [1, 0, -1, -2]),
        ([" Y ", "FALSE", None, "2"], None, [1, 0, -1, -2]),
        (["Bad", "good", ""], "bad", [1, 0, -1]),
        ([2.0, 1.0], "2", [1, 0]),
        ([True, False], None, [1, 0]),
        ([True, False], "False", [0, 1]),
    ],
)
def test_labels(cells, fraud_value, expected):
    labels = parse_labels(pa.array(cells), fraud_value)
    assert (labels.tolist(), labels.dtype) == (expected, np.int8)


@pytest.mark.filterwarnings("error")
def test_no_cell_raises_or_depends_on_its_neighbours():
    rng = random.Random(0)
    bits = [*"0129-+/.,:$()' TZe\n\0٣²", "2015", "02", "24", "PM", "2015-02-24", "22:55", "9" * 30, "nan"]
    cells = ["".join(rng.choices(bits, k=rng.randint(1, 6))) for _ in range(1_500)]
    readers = [
        parse_amounts,
        lambda column: parse_labels(column, None),
        lambda column: parse_times([column], Roles()),
    ]
    for reader in readers:
        together = reader(pa.array(cells))
        assert not np.isinf(together).any()
        np.testing.assert_equal([reader(pa.array([cell] * 65))[0] for cell in cells], together)
        for odd in ([], [[1]], [{"a": 1}], [b"\xff"]):
            assert len(reader(pa.array(odd))) == len(odd)
