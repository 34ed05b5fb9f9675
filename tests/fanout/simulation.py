"""A simulated cloud and clock around the real session, scheduler, ledger and mailbox.

The cloud keeps its own bill, from its own prices, of everything that it is asked to do.
"""

import contextlib
import dataclasses
import heapq
import itertools
import random
from collections import Counter, defaultdict
from dataclasses import dataclass

from flareless.errors import FlarelessError, StorageError
from flareless.fanout.backends.base import Backend
from flareless.fanout.budget.prices import prices
from flareless.fanout.budget.tariff import Tariff
from flareless.fanout.calls import Demand, Receipt, Rejection, Work
from flareless.fanout.mailbox import Mailbox
from flareless.fanout.session import Session
from flareless.store.storage import meter

GET, PUT, CALL, LOGS, EGRESS = 0.0004 / 1000, 0.005 / 1000, 0.2 / 1e6, 600 * 0.5 / 1e9, 0.09 / 1e9
PER_SECOND = {"aws": 0.0000166667 * 1769 / 1024, "ibm": 0.00003431 + 4 * 0.00000356}
TIMEOUT, STARTUP, QUEUE = {"aws": 90, "ibm": 120}, {"aws": 10, "ibm": 60}, {"aws": 60, "ibm": 600}


class Killed(BaseException):
    """The driver's process has ended: none of its code runs on."""


@dataclass(frozen=True)
class Faults:
    """Chances: of each call, each storage request, or each of the driver's steps."""

    throttle: float = 0
    unanswered: float = 0
    lost: float = 0
    late: float = 0
    repeat: float = 0
    straggle: float = 0
    hang: float = 0
    sandbox_dies: float = 0
    storage: float = 0
    expiry: float = 0
    interrupt: float = 0
    kill: float = 0
    freeze: float = 0

    @classmethod
    def drawn(cls, rng):
        most = {"throttle": 0.5, "repeat": 1, "storage": 0.05, "late": 0.2, "straggle": 0.3}
        most |= dict.fromkeys(("expiry", "interrupt", "kill", "freeze"), 0.004)
        return cls(**{name: rng.random() * most.get(name, 0.1) for name in vars(cls()) if rng.random() < 0.5})


@dataclass(frozen=True)
class Span:
    first: int
    stop: int

    @property
    def size(self):
        return self.stop - self.first

    def part(self, first, stop):
        return Span(self.first + first, self.first + stop)


class World:
    """Time, the bucket's objects and the bill. A record in `poison` kills the task that reaches it."""

    def __init__(self, seed, platform, faults, seconds_each=0.5, gets_each=6, poison=()):
        self.rng, self.platform, self.faults, self.poison = random.Random(seed), platform, faults, set(poison)
        self.seconds_each, self.gets_each = seconds_each, gets_each
        self.now, self._events, self._order = 1e6, [], itertools.count()
        self.objects, self.rows, self.reasons = defaultdict(dict), Counter(), set()
        self.drivers, self.seen = [], Counter()

    def happens(self, fault):
        happened = self.rng.random() < getattr(self.faults, fault)
        self.seen[fault] += happened
        return happened

    def later(self, seconds, action):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action))

    def advance(self, seconds):
        until = self.now + seconds
        while self._events and self._events[0][0] <= until:
            self.now, _, action = heapq.heappop(self._events)
            action()
        self.now = until

    def bills(self):
        """Dollars by run, once every call has ended."""
        self.advance(1e5)
        bills = Counter()
        for driver in self.drivers:
            bills[driver.run] += driver.bill
        return bills


class Objects:
    """The bucket as a worker sees it."""

    def __init__(self, world, payer):
        self.world, self.payer = world, payer

    def uri(self, key):
        return key

    def request(self, gets=0, puts=0, size=0):
        self.payer.bill += gets * GET + puts * PUT
        self.maybe_fail()

    def maybe_fail(self):
        if self.world.happens("storage"):
            raise StorageError("the service answered InternalError")

    def _slot(self, key):
        folder, _, name = key.rpartition("/")
        return self.world.objects[folder], name

    def read_version(self, key):
        folder, name = self._slot(key)
        self.request(gets=1, size=len(folder.get(name, b"")))
        if name not in folder:
            raise FileNotFoundError(key)
        return folder[name], str(hash(folder[name]))

    def read(self, key):
        return self.read_version(key)[0]

    def write(self, key, content, version=...):
        self.request(puts=1)
        folder, name = self._slot(key)
        if version not in (..., str(hash(folder[name])) if name in folder else None):
            return None
        folder[name] = content
        self.maybe_fail()  # Written, but the answer was lost.
        return str(hash(content))

    swap = write

    def names(self, folder, first=""):
        names = [name for name in self.world.objects[folder] if name >= first]
        self.request(puts=1 + len(names) // 1000, size=400 * len(names))
        return names


class DriverObjects(Objects):
    """The bucket from outside the cloud. As the real one does, it tells the product's meter of each request."""

    def request(self, gets=0, puts=0, size=0):
        self.payer.step()
        meter.charge(gets, puts, size)
        self.payer.bill += size * EGRESS
        super().request(gets, puts)
        if self.payer.expired:
            raise StorageError("the service answered ExpiredToken")


class Driver(Backend):
    """One run of the command, with its clock and its view of the platform."""

    threaded, most = False, 1000

    def __init__(self, world, tasks, budget, width):
        self.world, self.tasks, self.budget, self.width = world, tasks, budget, width
        self.bill, self.run, self.dead, self.expired, self.reported = 0.0, None, False, False, Counter()
        self.billed_seconds = self.useful_seconds = self.warm = 0
        world.drivers.append(self)

    def main(self):
        """The exit status, or None if killed."""
        world = self.world
        self.session = session = Session(world.platform, self.width, self.budget)
        work = Work(int, lambda span: Demand(span.size * world.seconds_each, span.size * world.gets_each, 1))
        try:
            with session.running(DriverObjects(world, self), "job", self, self):
                for outcome in session.run(work, self.tasks()):
                    records = range(outcome.task.first, outcome.task.stop)
                    self.reported.update(records)
                    if outcome.fault == "crash":
                        world.reasons.update(records)
                return 3 if self.tasks() else 0
        except KeyboardInterrupt:
            return 3
        except FlarelessError:
            return 1
        except Killed:
            return None
        finally:
            self.run = session._ledger._joined

    def step(self):
        self.dead |= self.world.happens("kill")
        self.expired |= self.world.happens("expiry")
        if self.dead:
            raise Killed

    def time(self):
        return self.world.now

    def sleep(self, seconds):
        self.step()
        self.world.advance(seconds)
        if self.world.happens("interrupt"):
            raise KeyboardInterrupt
        if self.world.happens("freeze"):  # A laptop sleeps, and its user starts a second driver elsewhere.
            Driver(self.world, self.tasks, self.budget, self.width).main()

    def tariff(self, large):
        name, on_ibm = self.world.platform, self.world.platform == "ibm"
        listed = prices("code_engine" if on_ibm else "lambda_x86_64")
        per_second = listed.per_second(4096 if on_ibm else 1769, 1)
        return Tariff(listed, per_second, TIMEOUT[name], STARTUP[name], QUEUE[name], 4 if on_ibm else 1, repeats=1)

    def launch(self, work, calls, mailbox):
        world, rejected = self.world, {}
        theirs = Mailbox(Objects(world, self), mailbox.folder)
        for ticket, task in calls:
            self.step()
            if self.expired:
                rejected[ticket.name] = Rejection("refused", "HTTP 403")
            elif world.happens("throttle") and not world.happens("unanswered"):
                rejected[ticket.name] = Rejection("throttled", "HTTP 429")
            elif not world.happens("lost"):
                for _ in range(1 + (world.platform == "aws" and world.happens("repeat"))):
                    wait = world.rng.random() * (2 * QUEUE[world.platform] if world.happens("late") else 1)
                    world.later(wait, lambda call=(ticket, task, theirs): self.deliver(*call))
        return rejected

    def start_up(self):
        return self.world.rng.random() * STARTUP[self.world.platform]

    def do(self, ticket, span, mailbox):
        """Seconds, records done and the fault, as the worker would have them."""
        world, limit = self.world, ticket.seconds - 3
        each = world.seconds_each * (world.rng.uniform(2, 20) if world.happens("straggle") else 1)
        done = max(1, min(span.size, int(ticket.pace / each)))
        if world.happens("hang") or done * each > limit:
            return limit, 0, "timeout"
        if world.poison.intersection(range(span.first, span.first + done)):
            return done * each / 2, 0, "crash"
        return (done * each, 0, "storage") if world.happens("storage") else (done * each, done, None)

    def deliver(self, ticket, span, mailbox, retries=0):
        world, start_up = self.world, self.start_up()

        def pay(seconds):
            self.bill += seconds * PER_SECOND[world.platform] + LOGS + CALL * (world.platform == "aws")
            self.billed_seconds += seconds

        def failed():
            if world.platform == "ibm" and retries < 3:
                self.deliver(ticket, span, mailbox, retries + 1)

        try:
            if not mailbox.claim(ticket.name, exclusive=world.platform == "aws"):
                return pay(start_up + 0.1)
            late = (not retries and world.now > ticket.expires) or mailbox.stopped(ticket.name)
        except StorageError:
            pay(start_up + 1)
            return world.later(start_up + 1, failed)
        seconds, done, fault = (0.1, 0, "late") if late else self.do(ticket, span, mailbox)
        requests = (2 + (span.size if fault else done) * world.gets_each * (not late) + seconds / 5) * GET + PUT
        self.bill += requests
        if world.happens("sandbox_dies"):
            pay(start_up + ticket.seconds)
            return world.later(start_up + ticket.seconds, failed)
        pay(start_up + seconds + 0.05)

        def end():
            self.warm += 1
            world.rows.update(range(span.first, span.first + done))
            receipt = Receipt(start_up + seconds, requests + 3 * PUT + 2 * GET, retries, fault, str(fault), done)
            with contextlib.suppress(StorageError):
                return mailbox.post(ticket.name, receipt)
            failed()

        world.later(start_up + seconds, end)


def schedule(seed):
    """Run one job to its end under faults drawn from `seed`, starting the command again as often as it takes."""
    rng = random.Random(seed)
    count, platform = rng.randint(20, 300), rng.choice(["aws", "aws", "ibm"])
    world = World(seed, platform, Faults.drawn(rng), poison=rng.sample(range(count), rng.choice([0, 0, 1, 2])))
    size, width = rng.choice([4, 16, 50]), rng.choice([2, 8, 40])
    world.count, world.budget = count, rng.choice([0.012, 0.02, 0.05, 1]) * (7 if platform == "ibm" else 1)

    def tasks():
        missing = [record for record in range(count) if record not in world.rows and record not in world.reasons]
        runs = itertools.groupby(enumerate(missing), lambda pair: (pair[1] - pair[0], pair[1] // size))
        return [Span(run[0][1], run[-1][1] + 1) for run in (list(run) for _, run in runs)]

    world.statuses = []
    while world.statuses[-1:] != [0]:
        assert len(world.statuses) < 200, "the job makes no progress"
        world.statuses.append(Driver(world, tasks, world.budget, width).main())
        if len(world.statuses) == 8:  # Faults pass.
            world.faults = dataclasses.replace(world.faults, kill=0, expiry=0, interrupt=0, freeze=0)
    return world
