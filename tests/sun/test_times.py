from datetime import UTC, datetime

import pytest
from astropy.time import Time
from hypothesis import given
from hypothesis import strategies as st

from flareless.errors import BadInput
from flareless.sun import spans, times
from flareless.tables.headings import Layout
from flareless.tables.sheet import make_sheet

MOMENTS = st.datetimes(datetime(2009, 1, 1), datetime(2026, 1, 1)).map(lambda at: at.replace(microsecond=0))


@pytest.mark.parametrize("text", ["2017.01.01_00:00:00_TAI", "2017.01.01_00:00:00.000_TAI", "20170101_000000_tai"])
def test_tai_is_converted(text):
    assert times.spell(times.parse(text)) == "2016-12-31T23:59:24Z"


def test_a_leap_second_is_read_and_ordered():
    instants = [times.parse(f"2012-{text}") for text in ("06-30T23:59:59.62", "06-30T23:59:60.62", "07-01T00:00:00")]
    assert instants[0] < instants[1] < instants[2]


@given(MOMENTS)
def test_tai_agrees_with_astropy_both_ways(utc):
    text = f"{Time(utc).tai.strftime('%Y.%m.%d_%H:%M:%S')}_TAI"
    assert times.parse(text) == utc.replace(tzinfo=UTC).timestamp() * 1000
    assert times.spell_tai(times.to_tai(times.parse(text))) == text


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M:%S", "%d-%b-%Y %H:%M:%S", "%d.%m.%Y %H:%M:%S", "%B %d, %Y %I:%M:%S %p"],
)
@given(MOMENTS)
def test_any_spelling_gives_the_same_time(spelling, moment):
    assert times.parse(moment.strftime(spelling), day_first=True) == moment.replace(tzinfo=UTC).timestamp() * 1000


@pytest.mark.parametrize("spelling", ["%m/%d/%Y %H:%M:%S", "%m-%d-%y %H:%M:%S", "%Y %b %d %H%M%S", "%d %b %Y %H:%M:%S"])
@given(MOMENTS)
def test_month_first_concerns_only_dates_of_numbers_with_the_year_last(spelling, moment):
    assert times.parse(moment.strftime(spelling), day_first=False) == moment.replace(tzinfo=UTC).timestamp() * 1000


@pytest.mark.parametrize(
    "text",
    [
        *("40589.25", "55607.25", "2455607.75", "1297749600", "1297749600000", "1297749600000000000"),
        *("201102150600", "2011-02-15 14:00 UTC+8", "2011-02-15T01:00-05:00"),
    ],
)
def test_counts_of_days_or_seconds_and_offsets_from_utc(text):
    assert times.spell(times.parse(text)) == "2011-02-15T06:00:00Z"


@pytest.mark.parametrize("text", ["110215 01:44", "01:44", "February 2011", "2011-02-30 00:00", "2011-02-15 01:44 XYZ"])
def test_a_time_is_never_guessed(text):
    with pytest.raises(BadInput):
        times.parse(text)


@given(st.text("0123456789-./:_ TZAIUPM+", max_size=30) | st.text(max_size=20))
def test_any_text_gives_a_time_or_a_clear_error(text):
    try:
        assert -40_000 < times.parse(text, day_first=False) < 4.2e12
    except BadInput as error:
        assert repr(text) in str(error)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30))), st.integers(0, 30), st.integers(0, 30))
def test_gaps_are_what_the_spans_leave(covered, start, end):
    def members(found):
        return [at for first, last in found for at in range(first, last)]

    assert members(spans.gaps((start, end), covered)) == sorted(set(range(start, end)) - set(members(covered)))


@pytest.mark.parametrize("spelling", ["%Y.%m.%d_%H:%M:%S_TAI", "%Y-%m-%dT%H:%M:%S.250", "%Y-%m-%d %H:%M:%S"])
@given(
    st.lists(MOMENTS, min_size=1, max_size=4), st.sampled_from(["", "2012.03.07_00:00:00_UTC", "2012-03-07 00:00:00"])
)
def test_a_column_reads_as_its_cells_do(spelling, moments, other):
    texts = [moment.strftime(spelling) for moment in moments] + ([other] if other else [])
    sheet = make_sheet({"time": texts}, Layout.of(["time"]))
    assert sheet.times("time").tolist() == [times.parse(text) for text in texts]
