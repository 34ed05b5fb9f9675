"""Numbers read the same in any locale's spelling, or the file is refused."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flareless.errors import BadInput
from flareless.tables.headings import Layout
from flareless.tables.sheet import make_sheet

LAYOUT = Layout.of(("x",), ("y", "noaa_ars"), numeric=("x", "y"))
# Each has its mark for thousands, and then for decimals.
LOCALES = [("", "."), (",", "."), ("", ","), (".", ","), (" ", ","), ("\u00a0", ","), ("'", ".")]
NUMBERS = st.tuples(st.integers(-(10**9), 10**9) | st.integers(0, 9999), st.integers(0, 4))


@pytest.mark.parametrize(("thousands", "decimals"), LOCALES)
@given(st.lists(NUMBERS, min_size=1, max_size=5))
def test_a_number_is_never_misread(thousands, decimals, numbers):
    values = [digits / 10**places for digits, places in numbers]
    marks = str.maketrans({",": thousands, ".": decimals})
    cells = [f"{value:,.{places}f}".translate(marks) for value, (_, places) in zip(values, numbers, strict=True)]
    sheet = make_sheet({"x": cells, "y": [f"0{decimals}5"] * len(cells)}, LAYOUT)
    assert (sheet.numbers("x").tolist(), sheet.reasons()) == (values, [])


@pytest.mark.parametrize(
    ("table", "values"),
    [
        ({"x": ["29,124"], "y": ["33,94"]}, [29.124]),
        ({"x": ["29,124"], "y": ["33.94"]}, [29124]),
        ({"x": ["5.123"], "y": ["11429,11430"], "noaa_ars": ["1429,1430"]}, [5.123]),
        ({"x": ["5.123", "4.5", "12,5"]}, [5.123, 4.5, 12.5]),
        ({"x": ["−1,5E+03", "5.6e+20", "n/a", "inf"]}, [-1500, 5.6e20, np.nan, np.nan]),
    ],
)
def test_a_doubtful_mark_is_read_by_the_other_numbers(table, values):
    np.testing.assert_equal(make_sheet(table, LAYOUT).numbers("x"), values)


@pytest.mark.parametrize(
    "table", [{"x": ["1,234"]}, {"x": ["1,234", "7"], "y": ["1,5", "1.5"]}, {"x": ["5.123", "4.567", "12,5"]}]
)
def test_a_mark_that_stays_doubtful_is_refused(table):
    with pytest.raises(BadInput, match="decimals or thousands"):
        make_sheet(table, LAYOUT).numbers("x")
