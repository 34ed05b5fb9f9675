"""Merging a table's parts never changes what it holds."""

import multiprocessing
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flareless.errors import StorageError
from flareless.store import columns, parts, schemas
from flareless.store.store import Store

RECORDS = schemas.RECORDS


def add(store, harp, **cells):
    given = {"harpnum": [harp], "time": [0]} | {name: [value] for name, value in cells.items()}
    store.add(RECORDS, columns.build(RECORDS.schema, given))


def held(store):
    rows = store.table(RECORDS, ["usflux", "totpot"]).to_pylist()
    return {(row["harpnum"], name): row[name] for row in rows for name in ("usflux", "totpot") if row[name] is not None}


@settings(max_examples=10)
@given(
    st.lists(st.tuples(st.integers(1, 4), st.sampled_from(["usflux", "totpot"])), min_size=20, max_size=45),
    st.sets(st.integers(0, 60), max_size=4),
)
def test_the_last_value_wins_through_merges_that_break_off(writes, failing):
    deletes = iter(range(10_000))

    class Failing(Store):
        def delete(self, key):
            if next(deletes) in failing:
                raise StorageError("cut off")
            super().delete(key)

    with tempfile.TemporaryDirectory() as folder:
        store, expected = Failing(folder), {}
        for value, (harp, name) in enumerate(writes):
            expected[harp, name] = value
            try:
                add(store, harp, **{name: float(value)})
            except StorageError as error:
                assert str(error) == "cut off"
            assert held(store) == expected


def test_parts_stay_few(any_store):
    store = Store.open(any_store, create=True)
    for harp in range(40):
        add(store, harp, usflux=1.0)
    assert len(store.keys(RECORDS.folder)) <= parts.MOST_SMALL_PARTS
    assert held(store) == {(harp, "usflux"): 1 for harp in range(40)}


def _count_up(root, harp):
    store = Store(root)
    for value in range(60):
        add(store, harp, usflux=float(value))
        assert held(store)[harp, "usflux"] == value


def test_commands_that_add_and_merge_at_once_each_read_their_own_last_value(store):
    with multiprocessing.get_context("spawn").Pool(3) as pool:
        pool.starmap(_count_up, [(store, harp) for harp in (1, 2, 3)])
    assert held(Store(store)) == {(harp, "usflux"): 59 for harp in (1, 2, 3)}


@pytest.mark.parametrize("litter", [".DS_Store", "Thumbs.db", "0.parquet~", "0.parquet.bak"])
def test_stray_files_are_no_parts(store, litter):
    add(opened := Store(store), 1, usflux=2.0)
    opened.write(f"{RECORDS.folder}/{litter}", b"litter")
    assert held(opened) == {(1, "usflux"): 2}
