"""Real data for the tutorials."""

import pandas as pd
import pytest

import flareless

TAI_LESS_UTC = pd.Timedelta(seconds=34)  # To within a second in these years.


@pytest.fixture(scope="module")
def real(real_store, tmp_path_factory):
    """The real records, with `t_rec` on the TAI clock, and the real flares."""
    folder = tmp_path_factory.mktemp("tables")
    for table in ("records", "flares"):
        flareless.export(table, folder / f"{table}.parquet", store=real_store)
    records = pd.read_parquet(folder / "records.parquet").dropna(axis="columns", how="all")
    records["t_rec"] = (records.pop("time").dt.tz_localize(None) + TAI_LESS_UTC).dt.round("12min")
    return records, pd.read_parquet(folder / "flares.parquet")
