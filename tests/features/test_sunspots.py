import numpy as np
import pyarrow as pa
import pytest

from flareless.features.sunspots import NAMES, Summaries
from flareless.store import schemas
from flareless.sun import times


def summaries(*rows):
    names = ("time", "noaa_ar", "mcintosh", "mount_wilson", "area", "spots", "plage")
    cells = [dict(zip(names, (times.parse(row[0]), *row[1:]), strict=False), extent=9, longitude=10) for row in rows]
    return Summaries(pa.Table.from_pylist(cells, schemas.SUNSPOTS.schema))


SUMMARIES = summaries(
    ("2012-03-01", 11400, "Dao", "beta", 90, 9),
    ("2012-03-02", 11400, "Ekc", "beta-gamma-delta", 990, 99),
    ("2012-03-02", 11401, "Axx", "alpha", 0, 1),
    ("2012-03-03", 11400, None, None, None, None, True),
    ("2012-03-03", 11401, None, None, 10, 2),
)


def of_harp(harp, time):
    values = SUMMARIES.of_harps(np.array([harp]), np.array([times.parse(time)]), {1: [11401, 11400], 2: []})[0]
    return {name.removeprefix("sunspots_"): value for name, value in zip(NAMES, values, strict=True) if value}


def test_a_summary_is_known_from_half_past_midnight():
    assert of_harp(1, "2012-03-02 00:29") == {
        **dict.fromkeys(("zurich_d", "penumbra_a", "distribution_o", "beta", "new"), 1),
        **dict.fromkeys(("log_area", "log_count", "log_extent"), 1),
    }
    assert of_harp(1, "2012-03-02 00:30") == {
        **dict.fromkeys(("zurich_e", "penumbra_k", "distribution_c", "beta", "gamma", "delta", "log_extent"), 1),
        **dict.fromkeys(("log_area_change", "log_count_change", "gamma_change", "delta_change"), 1),
        **dict.fromkeys(("log_area", "log_count"), 2),
    }


def test_a_group_with_spots_comes_before_a_larger_one_that_has_lost_them():
    values = of_harp(1, "2012-03-03 12:00")
    assert values["log_area"] == pytest.approx(np.log10(2)) and np.isnan(values["delta"]) and "dropped" not in values


def test_no_spots_differ_from_no_knowledge():
    assert of_harp(2, "2012-03-02 12:00") == {"unlisted": 1}
    for harp, time in ((3, "2012-03-02 12:00"), (1, "2012-03-01 00:00"), (1, "2012-03-05 01:00")):
        assert np.isnan(list(of_harp(harp, time).values())).sum() == len(NAMES)


def test_a_region_turns_westward():
    time = np.array([times.parse("2012-03-05")])
    rows = SUMMARIES.listed.last(np.array([11400]), time)
    assert SUMMARIES.listed.longitude(rows, time) == pytest.approx([36.6])


def test_no_summaries_at_all():
    assert np.isnan(summaries().of_harps(np.array([1]), np.array([times.parse("2012-03-05")]), {1: [11400]})).all()
