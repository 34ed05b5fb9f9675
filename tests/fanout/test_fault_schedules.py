"""The cap and the rows under seeded faults, in simulation."""

from collections import Counter

import pytest

from flareless.fanout.budget.tariff import Tariff
from tests.fanout.simulation import Driver, Faults, Limits, Span, World, schedule


def test_a_thousand_schedules_overspend_nothing_and_lose_no_row():
    faults, statuses, fullest = Counter(), Counter(), 0
    for seed in range(1000):
        world = schedule(seed)
        dearest = max(world.bills().values())
        assert dearest <= world.budget, seed
        assert set(world.rows) == set(range(world.count)) - world.poison, seed
        assert world.reasons == world.poison, seed
        assert all(max(driver.reported.values(), default=1) == 1 for driver in world.drivers), seed
        faults += world.seen
        statuses.update(world.statuses)
        fullest = max(fullest, dearest / world.budget)
    print(dict(faults), dict(statuses), fullest)
    assert all(faults[name] > 20 for name in (*vars(Faults()), "dropped", "asleep", "slow_down"))
    assert all(statuses[status] > 20 for status in (None, 0, 1, 3))
    assert fullest > 0.7, "the caps were never in danger"


def test_the_independent_bill_catches_a_reservation_that_is_too_small(monkeypatch):
    worst = Tariff.worst
    monkeypatch.setattr(Tariff, "worst", lambda *arguments: worst(*arguments) / 20)
    assert any(max(world.bills().values()) > world.budget for world in map(schedule, range(100)))


def drive(world, count, size, budget=20, width=50):
    def tasks():
        return [Span(at, at + size) for at in range(0, count, size) if at not in {*world.rows, *world.reasons}]

    driver = Driver(world, tasks, budget, width)
    return driver, driver.main()


@pytest.mark.parametrize("platform", ["aws", "ibm"])
def test_without_faults_each_record_runs_once_and_the_cost_is_the_bill(platform):
    world = World(0, platform, Faults())
    driver, status = drive(world, 4000, 40)
    assert status == 0
    assert world.rows == Counter(range(4000))
    # On IBM a worker cannot tell the wait before its pull, which is free, from the pull.
    assert driver.bill <= driver.session.cost_usd <= {"aws": 1.05, "ibm": 1.4}[platform] * driver.bill


def test_of_280_tasks_only_the_one_that_runs_out_of_memory_runs_again():
    world = World(0, "aws", Faults(), poison=[1000])
    driver, _ = drive(world, 280 * 16, 16)
    assert world.reasons == {1000}
    assert world.rows == Counter(set(range(280 * 16)) - {1000})
    # The trial call and its rest, four divisions in two, and two more tries of the record alone.
    assert driver.session.calls == 280 + 1 + 4 * 2 + 2


def test_a_deployment_that_never_answers_costs_a_few_calls():
    driver, status = drive(World(0, "aws", Faults(lost=1)), 40_000, 40, width=1000)
    assert (status, driver.session.calls) == (1, 4)


def test_workers_that_crash_on_everything_end_the_run_early():
    world = World(0, "aws", Faults(), poison=range(40_000))
    driver, status = drive(world, 40_000, 40)
    assert status == 1
    assert driver.session.calls < 400


class Warm(Driver):
    def start_up(self):
        return 0.1


def reading_hard(gets_per_second):
    """200 functions would ask for 24,000 reads a second. Gives the driver, and the reads a second that it got."""
    world = World(0, "aws", Faults(), Limits(gets_per_second))
    world.seconds_each = 0.05
    spans = [Span(at, at + 400) for at in range(0, 160_000, 400)]
    driver = Warm(world, lambda: [] if world.rows else spans, 20, 200)
    assert (driver.main(), len(world.rows)) == (0, 160_000)
    return driver, 160_000 * 6 / (world.now - 1e6)


@pytest.mark.parametrize("gets_per_second", [2000, 5500])
def test_the_width_follows_the_bucket_so_that_few_functions_wait(gets_per_second):
    driver, reads = reading_hard(gets_per_second)
    assert driver.billed_seconds < 1.15 * driver.useful_seconds
    assert 0.6 * gets_per_second < reads < gets_per_second


def test_at_a_fixed_width_the_waiting_would_cost_more_than_the_work(monkeypatch):
    monkeypatch.setattr("flareless.fanout.width.Width.calls", 200)
    monkeypatch.setattr("flareless.store.storage.meter.is_overloaded", lambda *_: False)
    driver, _ = reading_hard(5500)
    assert driver.billed_seconds > 2 * driver.useful_seconds


def test_a_bucket_that_has_rescaled_is_read_faster_than_it_promises():
    assert reading_hard(100_000)[1] > 1.3 * 5500


def test_when_lambda_queues_and_drops_calls_the_width_falls_and_they_cost_nothing():
    world = World(0, "aws", Faults(), Limits(concurrency=10))
    driver, status = drive(world, 40_000, 40, width=400)
    assert (status, len(world.rows)) == (0, 40_000)
    assert 300 < world.seen["dropped"] < 450, "only the first wave is dropped"
    assert driver.bill <= driver.session.cost_usd < 1.1 * driver.bill


def test_an_account_with_nothing_to_spare_is_told_so():
    driver, status = drive(World(0, "aws", Faults(), Limits(concurrency=0)), 400, 40)
    assert status == 1
    assert "no concurrency to spare" in driver.error


def test_an_idle_function_is_waited_for_and_the_width_then_recovers():
    world = World(0, "aws", Faults(), Limits(asleep=120))
    driver, status = drive(world, 40_000, 40, width=200)
    assert status == 0
    assert world.seen["asleep"] < 20
    assert driver.widest > 150


def test_a_call_whose_launch_went_unanswered_is_lost_with_that_reason():
    driver, status = drive(World(0, "aws", Faults(unanswered=1, lost=1)), 400, 40)
    assert status == 1
    assert "the connection was reset" in driver.error


def test_the_cap_holds_when_every_pull_is_slow():
    world = World(0, "ibm", Faults(slow_pull=1, repeat=1, sandbox_dies=0.3))
    _, status = drive(world, 40_000, 40, budget=2, width=96)
    assert status == 3
    assert 1 < max(world.bills().values()) <= 2
