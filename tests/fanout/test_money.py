"""The parts on which the cap rests, each alone."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from flareless.errors import StorageError, UsageError
from flareless.fanout.budget.prices import prices
from flareless.featurizing.plan import spread
from flareless.store import columns, schemas
from flareless.store.contents import feature_rows
from flareless.store.storage import meter
from flareless.store.storage.meter import Meter, Rates
from flareless.store.store import Store


def test_a_swap_needs_the_current_version(any_store):
    store = Store(any_store)
    first = store.swap("key", b"1", None)
    assert store.swap("key", b"2", None) is None
    second = store.swap("key", b"3", first)
    assert store.swap("key", b"4", first) is None
    assert store.read_version("key") == (b"3", second)


def test_of_racing_swaps_in_a_folder_one_wins(store):
    with ThreadPoolExecutor(8) as pool:
        versions = list(pool.map(lambda number: Store(store).swap("key", bytes([number]), None), range(32)))
    assert sum(version is not None for version in versions) == 1


def test_names_start_at_the_first_that_is_asked_for(any_store):
    store = Store(any_store)
    for key in ("mail/10", "mail/11", "mail/20", "mailed/30"):
        store.write(key, b" ")
    assert sorted(store.names("mail", "11")) == ["11", "20"]


def test_the_meter_counts_requests_and_stops_the_one_it_cannot_pay_for(any_store):
    store = Store(any_store)
    with meter.running(Meter(Rates(get=1, put=10), limit=15)) as requests:
        store.write("first", b"12345")
        store.read("first", 1, 3)
        with pytest.raises(StorageError, match="more storage requests than were reserved"):
            store.write("second", b"")
    assert requests.counts == [1, 1, 3]
    assert not store.keys("second")


def test_a_forked_process_that_dies_is_still_counted():
    requests = Meter(Rates())
    if not (pid := os.fork()):
        requests.charge(gets=7)
        os._exit(1)
    os.waitpid(pid, 0)
    assert requests.counts[0] == 7


def test_indexing_a_bucket_does_not_download_the_features(bucket):
    store, values = Store(bucket), np.random.default_rng(0).random((256, 2048), np.float32)
    cells = {"harpnum": np.arange(256, dtype=np.int32), "time": np.zeros(256, int), "computed": np.ones(256, bool)}
    groups = [cells | {"recipe": [name] * 256, "values": list(values)} for name in "abcd"]
    feature_rows.write(store, "0", [columns.build(schemas.FEATURE_ROWS, group) for group in groups])
    with meter.running(Meter(Rates())) as requests:
        index = feature_rows.index(store)
    assert requests.counts[0] <= 5
    assert requests.counts[2] < 150e3
    assert np.array_equal(feature_rows.values(store, index["c"], 2048), values)


def test_prices_can_be_overridden_and_err_high_elsewhere(tmp_path, monkeypatch):
    listed = prices("lambda_arm64")
    assert prices("lambda_arm64", "sa-east-1").gb_second > listed.gb_second
    monkeypatch.setenv("FLARELESS_PRICES", str(path := tmp_path / "prices.toml"))
    path.write_text("[lambda_arm64]\ngb_second = 1")
    assert (prices("lambda_arm64").gb_second, prices("lambda_arm64").get) == (1, listed.get)
    for text in ("[lambda]\nget = 1", "[lambda_arm64]\ngets = 1", "[lambda_arm64]\nget = -1", "["):
        path.write_text(text)
        with pytest.raises(UsageError, match=r"prices\.toml"):
            prices("lambda_arm64")


@pytest.mark.parametrize("count", [100, 1025, 5000])
def test_any_start_of_the_order_is_spread_over_the_period(count):
    order = spread(count)
    assert sorted(order) == list(range(count))
    for done in (8, 30, count // 2):
        assert np.diff(sorted([*order[:done], count])).max() <= 4 * count / done


def test_two_jobs_in_one_process_each_pay_for_their_own_requests(store):
    both_running = threading.Barrier(2, timeout=30)

    def job(writes):
        with meter.running(Meter(Rates())) as requests, meter.threads(2) as pool:
            both_running.wait()
            list(pool.map(lambda number: Store(store).write(f"{writes}/{number}", b" "), range(writes)))
            Store(store).read(f"{writes}/0")
            both_running.wait()
        return requests.counts[:2]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(job, [3, 5])) == [[1, 3], [1, 5]]


def test_a_task_that_has_used_up_its_reads_can_still_write(store):
    with meter.running(Meter(Rates(get=1, put=10), limit=22, most_gets=2)):
        Store(store).write("first", b" ")
        assert Store(store).read("first") == Store(store).read("first")
        with pytest.raises(StorageError):
            Store(store).read("first")
        Store(store).write("rows", b" ")
