"""What format 1 stored is judged as today's sources are."""

import pandas as pd
import pyarrow as pa

import flareless
from flareless.learn.data.labels import DISK, Events
from flareless.store import schemas
from flareless.store.store import Store
from flareless.sun import goes
from tests import lists


def write_old(store, table, part, origin, **cells):
    rows = pd.DataFrame(cells).assign(digest="0", withdrawn=False)
    types = {field.name: field.type for field in table.schema} | {"noaa_ar": pa.int32()}
    rows = pa.table({name: pa.array(rows[name]).cast(types.get(name) or pa.array(rows[name]).type) for name in rows})
    rows = rows.append_column("origin", pa.array([origin] * len(rows), pa.string()))
    Store.open(store, create=True).write_parquet(f"{table.folder}/{part}.parquet", [rows])


def test_a_list_that_grew_does_not_vouch_for_its_missing_months(store):
    flares = lists.busy_sun()
    flares = flares[~flares.peak.dt.month.isin([4, 5, 6])]
    cells = {"start": flares.start, "peak": flares.peak, "goes_class": flares["class"], "noaa_ar": flares.region}
    cells |= {"flux": flares["class"].map(goes.class_flux), "scale": "operational", "source": "list.csv"}
    write_old(store, schemas.FLARES, "1", "/list.csv", **cells)
    spans = {"start": lists.FIRST, "end": pd.to_datetime(["2012-12-01", "2013-01-01"])}
    write_old(store, schemas.COVERAGE, "1", "/list.csv", **spans, noaa_ar=None, with_regions=True, source="list.csv")
    covered = Events(Store.open(store), schemas.ALL_TIME).spans(DISK)
    assert [f"{at:%m-%d}" for at in pd.to_datetime(covered.ravel(), unit="ms")] == ["01-01", "04-01", "07-01", "01-01"]


def test_regions_that_a_keyword_table_gave_outlast_the_map(store):
    write_old(store, schemas.REGIONS, "1", None, harpnum=[1449], noaa_ar=[11429])
    write_old(store, schemas.REGIONS, "2", "/map.txt", harpnum=[1449, 1455], noaa_ar=[11429, 11432])
    flareless.remove("/map.txt", store=store)
    assert Store(store).table(schemas.REGIONS).to_pylist() == [{"harpnum": 1449, "noaa_ar": 11429}]
