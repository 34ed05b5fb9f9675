"""The cap and the rows under seeded faults, in simulation."""

from collections import Counter

import pytest

from flareless.fanout.budget.tariff import Tariff
from tests.fanout.simulation import Driver, Faults, Span, World, schedule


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
    assert all(faults[name] > 20 for name in vars(Faults()))
    assert all(statuses[status] > 20 for status in (None, 0, 1, 3))
    assert fullest > 0.7, "the caps were never in danger"


def test_the_independent_bill_catches_a_reservation_that_is_too_small(monkeypatch):
    worst = Tariff.worst
    monkeypatch.setattr(Tariff, "worst", lambda *arguments: worst(*arguments) / 20)
    assert any(max(world.bills().values()) > world.budget for world in map(schedule, range(100)))


def drive(world, count, size, budget=10, width=50):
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
    assert driver.bill <= driver.session.cost_usd <= 1.05 * driver.bill


def test_of_280_tasks_only_the_one_that_runs_out_of_memory_runs_again():
    world = World(0, "aws", Faults(), poison=[1000])
    driver, _ = drive(world, 280 * 16, 16)
    assert world.reasons == {1000}
    assert world.rows == Counter(set(range(280 * 16)) - {1000})
    # The trial call and its rest, four divisions in two, and two more tries of the record alone.
    assert driver.session.scheduler.calls == 280 + 1 + 4 * 2 + 2


def test_a_deployment_that_never_answers_costs_a_few_calls():
    driver, status = drive(World(0, "aws", Faults(lost=1)), 40_000, 40, width=1000)
    assert (status, driver.session.scheduler.calls) == (1, 4)


def test_workers_that_crash_on_everything_end_the_run_early():
    world = World(0, "aws", Faults(), poison=range(40_000))
    driver, status = drive(world, 40_000, 40)
    assert status == 1
    assert driver.session.scheduler.calls < 400
