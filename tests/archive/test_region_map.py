"""Which regions a HARP holds, from maps and keyword tables that may be partial or wrong."""

import numpy as np
import pytest

import flareless
from flareless.learn.data.labels import Events
from flareless.store import schemas
from flareless.store.schemas import ALL_TIME, DAY
from flareless.store.store import Store
from flareless.sun import times
from tests import lists


def regions(store):
    return Events(Store.open(store), ALL_TIME).regions


def map_of(held):
    return "HARPNUM NOAA_ARS\n" + "".join(f"{harp} {number}\n" for harp, number in held.items())


WHOLE = {1 + 3 * step: lists.FIRST_REGION + step for step in range(60)}


@pytest.mark.parametrize("column", ["noaa_ars", "noaa_ar"])
@pytest.mark.parametrize("name", ["wrong.csv", "right.csv"])
def test_mended_numbers_take_the_place_of_wrong_ones(ingest, store, name, column):
    ingest("keywords", lists.keywords(**{column: 11430}).to_csv(index=False), "wrong.csv")
    ingest("keywords", lists.keywords(**{column: 11429}).to_csv(index=False), name)
    assert regions(store) == {1449: [11429]}
    shown = [one["says"] for one in flareless.sources(store=store).disagreements]
    assert [sorted(says.values()) for says in shown] == ([] if name == "wrong.csv" else [["11429", "11430"]])


def test_other_days_one_region_or_none_take_nothing_away(ingest, store):
    ingest("keywords", lists.keywords(noaa_ars="11429,11430").to_csv(index=False), "late.csv")
    ingest("keywords", lists.keywords(first="2012-03-03", noaa_ars="11429").to_csv(index=False), "early.csv")
    ingest("keywords", lists.keywords(noaa_ar=11429).to_csv(index=False), "first_region.csv")
    ingest("keywords", lists.keywords(noaa_ars="").to_csv(index=False), "not_yet_numbered.csv")
    assert regions(store) == {1449: [11429, 11430]}


def test_a_corrected_map_replaces_the_earlier_one(ingest, store):
    ingest("regions", map_of({377: 11158, 401: 11166}))
    assert ingest("regions", map_of({377: 11159})).counts["region_pairs_withdrawn"] == 2
    assert Store(store).table(schemas.REGIONS).to_pydict() == {"harpnum": [377], "noaa_ar": [11159]}


@pytest.mark.parametrize(
    ("held", "known"),
    [
        (WHOLE, {2, 3, 95, 177}),
        ({harp: number for harp, number in WHOLE.items() if harp > 1}, set()),
        ({harp: number for harp, number in WHOLE.items() if harp % 2}, set()),
        ({harp: number for harp, number in WHOLE.items() if not 85 <= harp <= 100}, {2, 3, 177}),
    ],
    ids=["whole", "an excerpt", "every other", "an outage"],
)
def test_only_a_whole_map_says_that_the_harps_it_passes_over_have_no_region(ingest, store, held, known):
    ingest("regions", map_of(held))
    assert {harp for harp in (2, 3, 95, 177, 179) if regions(store).get(harp) == []} == known


def test_a_harp_that_one_lost_line_leaves_out_is_never_quiet_while_its_region_flares(ingest, store):
    flares, lost = lists.busy_sun(days=60), 61
    ingest("flares", flares.to_csv(index=False), "flares.csv")
    ingest("regions", map_of({harp: number for harp, number in WHOLE.items() if harp != lost}), "map.txt")
    before = np.array([times.parse(str(peak)) for peak in flares.peak[flares.region == WHOLE[lost]]]) - DAY // 2
    events = Events(Store.open(store), ALL_TIME)
    assert len(before) and np.isnan(events.flaring(np.full(len(before), lost), before, before + DAY, 1e-6)).all()
    long_before = before[:1] - 15 * DAY
    assert events.flaring(np.array([lost]), long_before, long_before + DAY, 1e-6) == 0


def test_jsocs_own_map_is_whole(data, store):
    flareless.ingest("regions", data / "regions/all_harps_with_noaa_ars.txt", store=store)
    assert len(regions(store)) > 0.97 * 13_306
