"""Stores of simulated rows, written straight to Parquet, for the reduce stage at any size."""

import numpy as np
import pyarrow as pa

from flareless.store import columns, schemas
from flareless.store.contents import feature_rows, recipes
from flareless.store.schemas import DAY, HOUR
from flareless.store.store import Store
from flareless.sun import times

FIRST = times.parse("2011-01-01 00:00")
SLOT = HOUR // 5
TYPICAL = {
    **{"usflux": 1e22, "meangam": 30, "meangbt": 100, "meangbz": 100, "meangbh": 50, "meanjzd": 0.2, "totusjz": 1.3e13},
    **{"meanalp": 0.01, "meanjzh": 0.005, "totusjh": 600, "absnjzh": 50, "savncpp": 3e12, "meanpot": 5000},
    **{"totpot": 8e22, "meanshr": 30, "shrgt45": 20, "r_value": 2.5, "area_acr": 400, "totbsq": 1e10},
    **{"totfx": -100, "totfy": -100, "totfz": 50, "epsx": 0.095, "epsy": 0.095, "epsz": 0.095},
}


def write_rows(root, harps=30, rows_per_harp=60, step=10 * SLOT, widths=None, absent=0.0, seed=0):
    """Regions whose activity shows in their keywords and features, and sets their flare rate.

    `widths` gives the image families. A share `absent` of each one's rows has no values.
    """
    store, random = Store.open(root, create=True, simulated=True), np.random.default_rng(seed)
    life = rows_per_harp * step
    born = FIRST + np.arange(harps) * (life // 8 // SLOT) * SLOT
    harpnum = np.repeat(np.arange(1, harps + 1), rows_per_harp)
    time = (born[:, None] + np.arange(rows_per_harp) * step).ravel()
    order = np.lexsort((harpnum, time))
    harpnum, time, activity = harpnum[order], time[order], random.normal(size=harps)
    level = activity[harpnum - 1] + random.normal(0, 0.5, len(time))
    cells = {"harpnum": harpnum, "time": time}
    for index, name in enumerate(schemas.PARAMETERS):
        values = TYPICAL[name] * np.maximum(1 + (level * (index % 3 == 0) + random.normal(size=len(time))) / 5, 0.05)
        cells[name] = pa.array(values, mask=random.random(len(time)) < 0.1 * (index in (1, 6)))
    store.add(schemas.RECORDS, columns.build(schemas.RECORDS.schema, cells))
    numbers = np.arange(1, harps + 1)
    store.add(schemas.REGIONS, columns.build(schemas.REGIONS.schema, {"harpnum": numbers, "noaa_ar": 20_000 + numbers}))
    owner = np.repeat(np.arange(harps), random.poisson(np.exp(1.5 * activity).clip(0, 8) * life / DAY))
    peak = born[owner] + random.integers(0, life // 60_000, len(owner)) * 60_000
    flux = random.choice([2e-6, 3e-5, 2e-4], len(owner), p=[0.75, 0.22, 0.03])
    flares = {"start": peak - SLOT, "peak": peak, "end": peak + SLOT, "flux": flux, "noaa_ar": 20_001 + owner}
    flares |= {"goes_class": [{2e-6: "C2.0", 3e-5: "M3.0", 2e-4: "X2.0"}[value] for value in flux]}
    flares |= {"scale": ["operational"] * len(peak), "source": ["simulated"] * len(peak)}
    store.add(schemas.FLARES, columns.build(schemas.FLARES.schema, flares))
    covered = {"start": [FIRST - 3 * DAY], "end": [int(time[-1]) + 30 * DAY]}
    store.add(schemas.COVERAGE, columns.build(schemas.COVERAGE.schema, covered))
    if widths:
        _write_features(store, harpnum, time, level, widths, absent, random)
    return root


def _write_features(store, harpnum, time, level, widths, absent, random):
    mixes = {family: random.standard_normal((8, width // 2), np.float32) for family, width in widths.items()}
    for family, width in widths.items():
        recipes.save(store, recipes.StoredRecipe(family, f"simulated-{family}", ("simulated",), width), {}, None)
    for first in range(0, len(time), 256):
        rows, groups = slice(first, first + 256), []
        for family, mix in mixes.items():
            has = random.random(len(time[rows])) >= absent
            causes = np.column_stack([level[rows], random.normal(size=(len(has), 7))])[has].astype(np.float32)
            half = 200 + 10 * causes @ mix + random.standard_normal((len(causes), mix.shape[1]), np.float32)
            # The second half nearly copies the first, as the two sides of the rectifier do.
            values = np.hstack([half, half + 100 + 0.01 * random.standard_normal(half.shape, np.float32)])
            offsets = np.cumsum(np.r_[0, has * values.shape[1]], dtype=np.int32)
            cells = {"harpnum": harpnum[rows], "time": time[rows], "recipe": [f"simulated-{family}"] * len(has)}
            cells |= {
                "computed": has,
                "cropped": has & False,
                "values": pa.ListArray.from_arrays(offsets, values.ravel()),
            }
            groups.append(columns.build(schemas.FEATURE_ROWS, cells))
        feature_rows.write(store, f"{first:09d}", groups)
    feature_rows.index(store, save=True)
