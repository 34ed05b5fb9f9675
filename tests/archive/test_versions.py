"""A source that comes again corrects what it gave, or moves on to other days and loses nothing."""

import io
import zipfile

import pandas as pd
import pytest

import flareless
from flareless import FlarelessError
from flareless.archive.batch import Batch
from flareless.store import columns, schemas
from flareless.store.schemas import DAY
from flareless.store.store import Store
from tests import lists


def listing(*flares):
    return "\n".join(["peak,class,region", *flares])


@pytest.fixture
def held(store, tmp_path):
    def held():
        flareless.export("flares", tmp_path / "out.parquet", store=store)
        flares = pd.read_parquet(tmp_path / "out.parquet")
        covered = [(one["start"][:10], one["end"][:10]) for one in flareless.status(store=store).flares["coverage"]]
        return [f"{one.peak:%m-%d} {one.goes_class} {one.scale}" for one in flares.itertuples()], covered

    return held


def peaks(store):
    return sorted(pd.to_datetime(Store(store).table(schemas.FLARES)["peak"].to_pylist()).tz_localize(None))


@pytest.mark.parametrize("moved", [False, True])
@pytest.mark.parametrize(
    "slip", [{"day_first": False}, {"scale": "science"}, {"start": "2012-01-01", "end": "2021-01-01"}]
)
def test_the_right_options_undo_the_wrong_ones(ingest, held, slip, moved):
    text = listing("03/01/2013 10:00,M1.0,11640", "04/01/2013 10:00,C2.0,11641")
    ingest("flares", text, "first.csv", **{"day_first": True} | slip)
    result = ingest("flares", text, "second.csv" if moved else "first.csv", day_first=True)
    assert held() == (["01-03 M1.0 operational", "01-04 C2.0 operational"], [("2013-01-03", "2013-01-05")])
    assert result.counts.get("flares_withdrawn", 0) == (0 if "end" in slip else 2)


def test_an_edit_replaces_its_rows_and_the_old_file_brings_them_back(ingest, held):
    first = listing("2013-01-03 10:00,X1.0,11640", "2013-01-04 10:00,C2.0,11641", "2013-01-06 10:00,C3.0,11641")
    ingest("flares", first)
    before = held()
    assert ingest("flares", first.replace("X1", "C1").replace("01-04", "01-05")).counts["flares_withdrawn"] == 2
    assert [flare[:10] for flare in held()[0]] == ["01-03 C1.0", "01-05 C2.0", "01-06 C3.0"]
    ingest("flares", first)
    assert held() == before


@pytest.mark.parametrize("shift", ["5h", "-5h", "3min", "365D", "-365D"])
@pytest.mark.parametrize("rows", [slice(None), slice(0, 1), slice(-1, None), slice(40, 41)], ids=str)
def test_times_mended_in_place_leave_no_twin(ingest, store, shift, rows):
    right = lists.busy_sun(days=20)
    wrong = right.copy()
    wrong.loc[wrong.index[rows], ["start", "peak"]] += pd.Timedelta(shift)
    ingest("flares", wrong.to_csv(index=False))
    ingest("flares", right.to_csv(index=False))
    assert peaks(store) == sorted(right.peak)


@pytest.mark.parametrize(("window", "step"), [(7, 1), (1, 1), (3, 5), (30, 1)])
def test_a_rolling_list_loses_nothing_and_takes_revisions(ingest, store, window, step):
    flares, given = lists.busy_sun(days=60), set()
    for day in range(0, 12, step):
        first = lists.FIRST + pd.Timedelta(days=day, hours=9)
        shown = flares[(flares.start >= first) & (flares.start < first + pd.Timedelta(days=window))].copy()
        given |= set(shown.peak)
        if window > step and day + step < 12:
            shown.loc[shown.index[-1], "peak"] += pd.Timedelta("3min")  # Tomorrow's file puts it right.
        ingest("flares", shown.to_csv(index=False), "latest.csv")
    assert peaks(store) == sorted(given)


def test_one_name_may_hold_one_year_after_another(ingest, store, caplog):
    later, earlier = lists.busy_sun(days=10, first="2013-06-01", seed=1), lists.busy_sun(days=10)
    for flares in (later, earlier):
        ingest("flares", flares.to_csv(index=False))
    assert peaks(store) == sorted([*earlier.peak, *later.peak])
    assert "earlier rows are kept" in caplog.text


def test_a_version_that_cannot_be_read_leaves_the_earlier_one(ingest, held):
    ingest("flares", listing("2013-01-03 10:00,X1.0,11640"))
    before = held()
    with pytest.raises(FlarelessError):
        ingest("flares", "something,else\n1,2")
    assert held() == before


@pytest.mark.parametrize("slip", ["harp", "hours", "year"])
def test_a_mended_keyword_table_takes_the_place_of_the_wrong_one(ingest, store, slip):
    right = lists.keywords(harp=1449)
    wrong = right.assign(harpnum=1450) if slip == "harp" else right.copy()
    wrong["t_rec"] -= {"harp": pd.Timedelta(0), "hours": pd.Timedelta("2h"), "year": pd.Timedelta("365D")}[slip]
    ingest("keywords", wrong.to_csv(index=False))
    assert ingest("keywords", right.to_csv(index=False)).counts["records_withdrawn"] == len(right)
    records = Store(store).table(schemas.RECORDS).to_pandas()
    assert (set(records.harpnum), records.usflux.tolist()) == ({1449}, right.usflux.tolist())


def test_the_same_files_again_write_nothing_unless_another_has_overruled_them(ingest, store):
    first = lists.keywords()
    ingest("keywords", first.to_csv(index=False), "first.csv")
    before = Store(store).keys("tables")
    ingest("keywords", first.to_csv(index=False), "first.csv")
    assert Store(store).keys("tables") == before
    ingest("keywords", first.assign(usflux=3e22).to_csv(index=False), "second.csv")
    assert set(Store(store).table(schemas.RECORDS)["usflux"].to_pylist()) == {3e22}
    ingest("keywords", first.to_csv(index=False), "first.csv")
    assert Store(store).table(schemas.RECORDS)["usflux"].to_pylist() == first.usflux.tolist()


def test_a_reply_replaces_only_the_times_that_it_is_of(store):
    opened = Store.open(store, create=True)

    def reply(days, replaces):
        with (batch := Batch()).reading("SWPC/1970-01", replaces):
            for day in days:
                batch.add_row(schemas.SUNSPOTS, {"time": day * DAY, "noaa_ar": len(days)})
                batch.add_row(schemas.FETCHED, {"series": "s", "start": day * DAY, "end": (day + 2) * DAY})
        batch.save(opened)
        spots, fetched = opened.table(schemas.SUNSPOTS), opened.table(schemas.FETCHED)
        ends = (columns.array(fetched, "end") // DAY).tolist()
        return dict(zip(columns.array(spots, "time") // DAY, spots["noaa_ar"].to_pylist(), strict=True)), ends

    reply([1, 3, 5], [(0, 9 * DAY)])
    assert reply([4], [(2 * DAY, 5 * DAY)]) == ({1: 3, 4: 1, 5: 3}, [2, 6, 7])
    assert reply([7, 8], [])[0] == {1: 3, 4: 1, 5: 3, 7: 2, 8: 2}
    assert reply([], [(0, 8 * DAY)])[0] == {8: 2}


def test_a_doubtful_span_or_order_is_not_taken_in_silence(ingest, caplog):
    text = listing("03/01/2013 10:00,M1.0,11640", "25/01/2013 10:00,C2.0,11641")
    with pytest.raises(FlarelessError, match="in the future"):
        ingest("flares", text, end="2099-01-01")
    with pytest.raises(FlarelessError, match="'25/01/2013 10:00' has its day first"):
        ingest("flares", text, day_first=False)
    ingest("flares", text, start="2020-01-01", end="2021-01-01")
    assert "no flares from 2020-01-01 to 2020-12-31" in caplog.text


def test_a_rolling_list_of_like_flares_loses_nothing(ingest, store):
    for first in range(1, 5):
        ingest("flares", listing(*(f"2012-03-{day:02} 10:00,C2.0,11429" for day in range(first, first + 7))))
    assert [peak.day for peak in peaks(store)] == list(range(1, 11))


def test_swpcs_last_week_loses_nothing_on_a_day_without_flares(ingest, store):
    week = pd.DataFrame({"max_time": ["2021-03-01T10:00Z", "2021-03-04T11:00Z"], "max_class": ["C2.0", "C3.0"]})
    for shown in (week, week[1:]):
        ingest("flares", shown.to_json(orient="records"), "xray-flares-7-day.json")
    assert len(peaks(store)) == 2


@pytest.mark.parametrize(("rows", "shift"), [(slice(5, 6), "-365D"), (slice(None), "-5h")], ids=["year", "zone"])
def test_times_mended_while_the_list_grows_leave_no_twin(ingest, store, rows, shift):
    right = lists.busy_sun(days=30)
    wrong = right[:100].copy()
    wrong.loc[wrong.index[rows], ["start", "peak"]] += pd.Timedelta(shift)
    ingest("flares", wrong.to_csv(index=False))
    ingest("flares", right.to_csv(index=False))
    assert peaks(store) == sorted(right.peak)


def test_one_name_may_hold_one_harp_after_another(ingest, store):
    for hour, harp in enumerate((1449, 1450, 1455)):
        ingest("keywords", lists.keywords(harp, f"2012-03-05 0{hour}:00", seed=harp).to_csv(index=False))
    assert columns.tally(Store(store).table(schemas.RECORDS)["harpnum"]) == {1449: 30, 1450: 30, 1455: 30}


def test_a_list_renamed_within_its_archive_leaves_no_twin_and_older_ones_stay(ingest, store):
    def zipped(**members):
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for name, flares in members.items():
                archive.writestr(f"{name}.csv", flares.to_csv(index=False))
        return content.getvalue()

    older, right = lists.busy_sun(days=10), lists.busy_sun(days=10, first="2012-01-11", seed=1)
    wrong = right.assign(start=right.start + pd.Timedelta("5h"), peak=right.peak + pd.Timedelta("5h"))
    ingest("flares", zipped(older=older, draft=wrong), "lists.zip")
    assert ingest("flares", zipped(final=right), "lists.zip").counts["lists_withdrawn"] == 1
    assert peaks(store) == sorted([*older.peak, *right.peak])
