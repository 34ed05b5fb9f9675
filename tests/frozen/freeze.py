"""Write a small store and model of today's formats: `python -m tests.frozen.freeze tests/frozen/format-N.tar.xz`.

All of it is simulated. An archive is made once for each format, and is never made again.
"""

import contextlib
import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import pandas as pd

import flareless
from flareless.jobs.demo import simulate
from tests.services import NRT, JsocServer

RECIPE = 'name = "tiny"\n[hmi]\ncount = 2\nsize = 3\n[aia171]\ncount = 2\n'
FEATURES = "physical+computed+history+hmi+aia171+mine"
HINDCAST = {"start": "2013-01-06", "end": "2013-01-12", "store": "store", "model": "model.json"}


def readings():
    """What a user can get out of ./store and ./model.json."""
    tables = {}
    for table, options in (("records", {}), ("flares", {}), ("dataset", {"features": FEATURES, "groups": True})):
        flareless.export(table, "table.csv", store="store", **options)
        tables[table] = pd.read_csv("table.csv")
    tables["forecasts"] = flareless.forecast(**HINDCAST).to_pandas()
    tables["live"] = flareless.forecast(store="store", at="2013-02-01T03:00", nrt=True, model="model.json").to_pandas()
    sums = {name: {"rows": len(rows), **rows.select_dtypes("number").sum().to_dict()} for name, rows in tables.items()}
    return {"sums": sums, "status": vars(flareless.status(store="store")) | {"store": None}}


def fill():
    simulate("store", regions=30, slots=4)
    Path("tiny.toml").write_text(RECIPE)
    flareless.featurize(store="store", features="hmi,computed,aia171", recipe="tiny.toml", budget=1)
    flareless.ingest("features", lambda records: records.usflux.diff(), name="mine", store="store")
    for goes_class in ("X1.0", "M1.0"):  # The second withdraws the first.
        Path("more.csv").write_text(f"peak,class,region\n2012-12-01 10:00,{goes_class},11600\n2012-12-02,Q3,11601\n")
        flareless.ingest("flares", "more.csv", store="store")
    Path("catalogue.csv").write_text("NOAA_AR,T_REC,label,USFLUX\n11600,2012-12-01 00:00,1,1e22\n")
    flareless.ingest("keywords", "catalogue.csv", store="store")
    Path("spots.csv").write_text("date,region,location,area,mcintosh\n2012-12-01,11600,N10E20,200,Dao\n")
    flareless.ingest("sunspots", "spots.csv", store="store")
    Path("noaa.csv").write_text("issued,m_day1,x_day1\n2012-11-30 22:00,30,5\n")
    flareless.ingest("forecasts", "noaa.csv", store="store")
    flareless.remove(min(Path("store/simulated/images").rglob("*Br.fits")), store="store")
    flareless.ingest("images", "store/simulated/images", store="store")
    Path("flux.py").write_text("def flux(record):\n    return abs(record.br[record.mask]).sum()\n")
    flareless.featurize(store="store", features="hmi,computed,aia171,flux.py:flux", recipe="tiny.toml")
    fetch_near_real_time()
    flareless.evaluate(["physical+mine", "hmi"], store="store", folds=3)
    flareless.train("model.json", store="store", features="physical+history+hmi+mine", horizon=24)
    flareless.verify(flareless.forecast(**HINDCAST).to_pandas(), store="store")
    shutil.rmtree("store/simulated")


def fetch_near_real_time():
    """`fetch` refuses a simulated store, so it fills another, whose near-real-time part is then moved."""
    with JsocServer() as jsoc:
        jsoc.add_sharp(9001, "2013-02-01T02:00", series=NRT, NOAA_ARS="11700", USFLUX=1e22)
        flareless.fetch(store="other", start="2013-02-01", end="2013-02-02", nrt=True, flares=False, sunspots=False)
    shutil.move("other/nrt", "store/nrt")


def anonymous(member):
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    with (
        tarfile.open(sys.argv[1], "x:xz") as archive,
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
    ):
        fill()
        Path("readings.json").write_text(json.dumps(readings(), indent=1))
        for name in ("store", "model.json", "readings.json"):
            archive.add(name, filter=anonymous)
