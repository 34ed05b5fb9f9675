import numpy as np
import pandas as pd
import pytest

import flareless

DAYS = pd.date_range("2012-08-01", periods=200)


def region_on(days):
    """A new region every five days, numbered about as NOAA's were."""
    return 11390 + 3 * ((days - pd.Timestamp("2012-01-01")).days // 5) + 20


@pytest.fixture
def flared(store, tmp_path):
    """Whether each day from 2012-01-01 has an M2.0 flare, in that day's region. Region 11500 is HARP 500."""
    days = pd.date_range("2012-01-01", DAYS[-1] + pd.Timedelta(2, "D"))
    flared = pd.Series(np.random.default_rng(0).random(len(days)) < 0.25, days)
    flares = {"peak": days[flared] + pd.Timedelta(5, "h"), "class": "M2.0", "region": region_on(days[flared])}
    covered = {"start": "2012-01-01", "end": days[-1] + pd.Timedelta(1, "D"), "whole_sun": True, "floor": "M"}
    flareless.ingest("flares", pd.DataFrame(flares), store=store, **covered)
    numbers = range(region_on(days)[0], region_on(days)[-1] + 1)
    (tmp_path / "map.txt").write_text("HARPNUM NOAA_ARS\n" + "".join(f"{n - 11000} {n}\n" for n in numbers))
    flareless.ingest("regions", tmp_path / "map.txt", store=store)
    return flared


@pytest.fixture
def rows(flared):
    """Daily forecasts for the full disk, with some skill."""
    p = (0.3 * flared[DAYS] + np.random.default_rng(1).uniform(0, 0.6, len(DAYS))).round(2).to_numpy()
    return pd.DataFrame({"issue_time": DAYS, "goes_class": "M", "horizon_h": 24, "probability": p})


def bss(label, probability):
    label = np.asarray(label, float)
    return pytest.approx(1 - np.mean((np.asarray(probability) - label) ** 2) / label.var())


def by_method(result):
    return {one["method"]: one["metrics"]["bss"]["mean"] for one in result.scores}
