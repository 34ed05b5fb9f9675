import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from flareless.store.contents import canvases
from flareless.store.contents.canvases import Kept
from flareless.store.storage import meter
from flareless.store.store import Store

KIND = "0123456789abcdef"


def places_of(store, wanted, save=False):
    harps, inputs = np.array(wanted, np.int64).reshape(-1, 2).T
    records = pa.table({"harpnum": harps, "time": harps * 0})
    return canvases.places(canvases.index(store, KIND, save), records, inputs.astype(np.uint64))


def contents(store, places):
    with ThreadPoolExecutor(2) as pool:
        return [packed and bytes(packed) for packed in canvases.read(store, KIND, places.to_pylist(), pool)]


_KEY = st.tuples(st.integers(1, 4), st.sampled_from([1, 3]))


@given(st.lists(st.dictionaries(_KEY, st.binary(min_size=1, max_size=9), min_size=1), max_size=4), st.lists(_KEY))
def test_each_record_gets_the_latest_canvas_of_its_own_inputs(tasks, wanted):
    with tempfile.TemporaryDirectory() as root:
        store, latest = Store(root), {}
        for number, drawn in reversed(list(enumerate(tasks))):
            canvases.write(store, KIND, str(number), [Kept(key[0], 0, key[1], packed) for key, packed in drawn.items()])
            latest = drawn | latest
        places = places_of(store, wanted)
        assert places.is_valid().to_pylist() == [key in latest for key in wanted]
        assert contents(store, places.drop_null()) == [latest[key] for key in wanted if key in latest]


def test_many_canvases_share_a_request_and_the_estimate_knows_it(store):
    store, packed = Store(store), {harp: bytes([harp % 256]) * 60_000 for harp in range(1, 401)}
    for writer in (0, 1):  # As two shards do, they take turns.
        canvases.write(
            store, KIND, str(writer), [Kept(harp, 0, 1, packed[harp]) for harp in packed if harp % 2 == writer]
        )
    for step, most_gets in ((1, 6), (3, 2), (40, 10)):
        harps = list(packed)[::step]
        places = places_of(store, [(harp, 1) for harp in harps])
        with meter.running(meter.Meter(meter.Rates())) as requests:
            assert contents(store, places) == [packed[harp] for harp in harps]
        gets, size = map(np.sum, canvases.cost_of_reading(places))
        assert requests.counts[0] <= most_gets and abs(gets - requests.counts[0]) < 2
        assert requests.counts[2] == size


def test_damage_and_deletion_cost_only_their_own_canvases(store):
    store = Store(store)
    for harp in range(1, 71):
        canvases.write(store, KIND, f"{harp:02d}", [Kept(harp, 0, 1, b"canvas")])
    wanted = [(harp, 1) for harp in range(1, 5)]
    store.write(f"canvases/{KIND}/01.parquet", b"not a table")
    assert places_of(store, wanted, save=True).is_valid().to_pylist() == [False, True, True, True]
    store.delete(f"canvases/{KIND}/02.pixels")
    store.write(f"canvases/{KIND}/03.pixels", b"can")
    with meter.running(meter.Meter(meter.Rates())) as requests:
        places = places_of(store, wanted)
    assert requests.counts[0] == 2  # The cache, and the list that could not be read.
    assert contents(store, places[2:]) == [None, b"canvas"] and places[:2].null_count == 2
