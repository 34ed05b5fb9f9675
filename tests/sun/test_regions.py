import numpy as np
import pandas as pd
import pytest

from flareless.sun import regions, times


@pytest.mark.parametrize(
    ("day", "listed", "full"),
    [
        ("2014-01-07", [1944, 11944, 0], [11944, 11944, 0]),
        ("2001-04-02", [9393, 19393], [9393, 9393]),
        ("2002-06-20", [9991, 19991, 3, 10003, 10000], [9991, 9991, 10003, 10003, 10000]),
    ],
)
def test_a_number_is_completed_by_its_date(day, listed, full):
    assert regions.full_numbers(listed, times.parse(day)).tolist() == full


def test_every_real_region_fits_its_days_and_not_those_a_busy_year_later(data):
    table = pd.concat(pd.read_csv(path) for path in (data / "sunspots").glob("regions_*.csv.gz"))
    time = pd.to_datetime(table["date"]).to_numpy("datetime64[ms]").astype(np.int64)
    numbers = regions.full_numbers(table["noaa_number"].to_numpy(), time)
    assert not regions.misfit(numbers, time).any()
    busy = table["date"].between("2011", "2015").to_numpy()
    for days in (-365, 365):
        assert regions.misfit(numbers[busy], time[busy] + days * 86_400_000).mean() > 0.98
