"""A simulated cloud and clock around the real session, scheduler, ledger and mailbox.

The cloud keeps its own bill, from its own prices, of everything that it is asked to do. Like the real ones, its bucket
serves only so many reads a second, its Lambda queues and drops calls in silence, and its Code Engine bills each pull.
"""

import dataclasses
import heapq
import itertools
import random
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

from flareless.errors import FlarelessError, StorageError
from flareless.fanout.backends import aws, ibm
from flareless.fanout.backends.base import Backend, Options
from flareless.fanout.budget.prices import prices
from flareless.fanout.calls import Demand, Ending, Receipt, Rejection, Work, launched_at
from flareless.fanout.mailbox import Mailbox
from flareless.fanout.session import Session
from flareless.store.storage import meter

GET, PUT, CALL, LOGS, EGRESS = 0.0004 / 1000, 0.005 / 1000, 0.2 / 1e6, 600 * 0.5 / 1e9, 0.09 / 1e9
PER_SECOND = {"aws": 0.0000166667 * 1769 / 1024, "ibm": 0.00003431 + 4 * 0.00000356}
TIMEOUT, EVENT_AGE = {"aws": 90, "ibm": 120}, 60
LONGEST_START = {"aws": 10, "ibm": 300}
STEP_SECONDS = 1


@dataclass(frozen=True)
class Limits:
    """`concurrency` is what the account really has to spare. The function refuses calls for `asleep` seconds."""

    gets_per_second: float = 5500
    concurrency: int = 1000
    asleep: float = 0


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
    unrecorded: float = 0
    slow_pull: float = 0
    storage: float = 0
    expiry: float = 0
    interrupt: float = 0
    kill: float = 0
    freeze: float = 0

    @classmethod
    def drawn(cls, rng):
        most = {
            "throttle": 0.5,
            "repeat": 1,
            "storage": 0.05,
            "late": 0.2,
            "straggle": 0.3,
            "unrecorded": 1,
            "slow_pull": 1,
        }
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

    def __init__(self, seed, platform, faults, limits=None, poison=()):
        self.rng, self.platform, self.faults, self.poison = random.Random(seed), platform, faults, set(poison)
        self.limits, self.seconds_each, self.gets_each, self.puts_each_call = limits or Limits(), 0.5, 6, 1
        self.now, self._events, self._order = 1e6, [], itertools.count()
        self.objects, self.rows, self.reasons = defaultdict(dict), Counter(), set()
        self.drivers, self.seen, self.endings, self.accepted = [], Counter(), {}, set()
        self.running, self.waiting, self.wanted_gets, self.wakes = 0, deque(), 0.0, None

    def submit(self, call, dropped=None):
        """A call is a generator of the seconds that pass. It waits for room, and Lambda drops it if none comes."""

        def drop():
            if call in self.waiting:
                self.waiting.remove(call)
                self.seen["dropped"] += 1
                dropped()

        self.waiting.append(call)
        self._admit()
        if dropped and call in self.waiting:
            self.later(EVENT_AGE, drop)

    def _admit(self):
        while self.waiting and self.running < self.limits.concurrency:
            self.running += 1
            self.later(0, lambda call=self.waiting.popleft(): self._resume(call))  # noqa: B008

    def _resume(self, call):
        seconds = next(call, None)
        if seconds is None:
            self.running -= 1
            self._admit()
        else:
            self.later(seconds, lambda: self._resume(call))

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

    remote, billing, threaded = True, "capped", False

    def __init__(self, world, tasks, budget, width):
        super().__init__(Options(width))
        self.world, self.tasks, self.budget = world, tasks, budget
        real = {"aws": aws.Lambda, "ibm": ibm.CodeEngine}[world.platform]
        self.gets_per_second, self.poll_seconds = real.gets_per_second, real.poll_seconds
        self.bill, self.run, self.dead, self.expired, self.reported = 0.0, None, False, False, Counter()
        self.billed_seconds = self.useful_seconds = self.warm = self.widest = 0
        self.error = self._next_look = 0
        world.drivers.append(self)

    @property
    def workers(self):
        return self.options.workers

    def main(self):
        """The exit status, or None if killed."""
        world = self.world
        self.session = session = Session(world.platform, self.workers, self.budget)
        work = Work(int, self.demand)
        try:
            with session.running(DriverObjects(world, self), None, "job", self, self):
                for outcome in session.run(work, self.tasks()):
                    records = range(outcome.task.first, outcome.task.stop)
                    self.reported.update(records)
                    if outcome.fault == "crash":
                        world.reasons.update(records)
                return 3 if self.tasks() else 0
        except KeyboardInterrupt:
            return 3
        except FlarelessError as error:
            self.error = str(error)
            return 1
        except Killed:
            return None
        finally:
            self.run = session._ledger._joined

    def demand(self, span):
        world = self.world
        return Demand(span.size * world.seconds_each, span.size * world.gets_each, world.puts_each_call)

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
            Driver(self.world, self.tasks, self.budget, self.workers).main()

    def tariff(self, large):
        if self.world.platform == "aws":
            return aws.lambda_tariff(prices("lambda_x86_64"), 1769, TIMEOUT["aws"], EVENT_AGE)
        return ibm.code_engine_tariff(prices("code_engine"), 4096, 1, TIMEOUT["ibm"])

    def ended(self, calls):
        world = self.world
        if world.platform == "ibm":
            unlisted = [name for name in calls if name not in world.accepted and launched_at(name) < world.now - 60]
            world.endings |= dict.fromkeys(unlisted, Ending("lost", "no such run"))
        elif world.now < self._next_look:
            return {}
        else:  # Lambda's records are listed and read from the bucket.
            self._next_look = world.now + 8
            DriverObjects(world, self).request(gets=len(world.endings.keys() & calls), puts=1)
        return {name: world.endings[name] for name in calls if name in world.endings}

    def launch(self, work, calls, mailbox):
        world, rejected = self.world, {}
        world.wakes = world.wakes or world.now + world.limits.asleep
        theirs = Mailbox(Objects(world, self), mailbox.folder)
        for ticket, task in calls:
            self.step()
            if self.expired:
                rejected[ticket.name] = Rejection("refused", "HTTP 403")
            elif world.now < world.wakes:
                world.seen["asleep"] += 1
                rejected[ticket.name] = Rejection("throttled", "HTTP 409")
            elif world.happens("throttle"):
                rejected[ticket.name] = Rejection("throttled", "HTTP 429")
            else:
                if world.happens("unanswered"):
                    rejected[ticket.name] = Rejection("lost", "the connection was reset")
                if not world.happens("lost"):
                    self.accept(ticket, task, theirs)
        return rejected

    def accept(self, ticket, span, mailbox):
        world = self.world
        world.accepted.add(ticket.name)
        if world.platform == "ibm":  # A start can take several minutes, before any pull.
            wait = world.rng.random() * (1200 if world.happens("late") else 20)
            return world.later(wait, lambda: world.submit(self.instance(ticket, span, mailbox)))

        def deliver():
            world.submit(self.invocation(ticket, span, mailbox), lambda: self.record(ticket, "EventAgeExceeded"))

        for _ in range(1 + world.happens("repeat")):
            world.later(world.rng.random() * (2 * EVENT_AGE if world.happens("late") else 1), deliver)

    def record(self, ticket, condition, error=None):
        """Lambda's record of an event that failed."""
        if not self.world.happens("unrecorded"):
            self.bill += PUT
            context = {"condition": condition, "approximateInvokeCount": 1 if error else 0}
            response = {"errorType": error} if error else None
            self.world.endings[ticket.name] = aws.ending_in({"requestContext": context, "responsePayload": response})

    def invocation(self, ticket, span, mailbox):
        self.bill += CALL
        error = yield from self.attempt(ticket, span, mailbox, 0)
        if error:
            self.record(ticket, "RetriesExhausted", error)

    def instance(self, ticket, span, mailbox):
        """Code Engine tries four times, and may evict an instance even after its receipt."""
        for retries in range(4):
            error = yield from self.attempt(ticket, span, mailbox, retries)
            if not error and not (self.world.happens("repeat") and not retries):
                break
        details = {"status": "failed" if error else "succeeded", "retries": retries, "last_failure_reason": error}
        run = {"name": "run", "status": "running", "status_details": {"indices_details": {"0": details}}}
        self.world.endings[ticket.name] = ibm.ending_in(run, 0)

    def start_up(self):
        world = self.world
        usual = world.platform == "ibm" and not world.happens("slow_pull")
        return world.rng.random() * (40 if usual else LONGEST_START[world.platform])

    def pace(self):
        """Seconds for a record when nothing holds it up."""
        world = self.world
        return world.seconds_each * (world.rng.uniform(2, 20) if world.happens("straggle") else 1)

    def idle(self, done):
        """Seconds of a call in which no record is worked on."""
        return 0.05

    def billed(self, seconds):
        self.bill += seconds * PER_SECOND[self.world.platform]
        self.billed_seconds += seconds
        return seconds

    def attempt(self, ticket, span, mailbox, retries):
        """What the worker's handler does. Returns the platform's name for the error, if it dies."""
        world, on_ibm = self.world, self.world.platform == "ibm"
        self.bill += LOGS
        self.widest = max(self.widest, world.running)
        began = world.now
        yield self.billed(self.start_up())
        began = world.now if on_ibm else began  # A worker sees its own start-up, but not the pull.
        try:
            if not mailbox.claim(ticket.name, exclusive=not on_ibm):
                yield self.billed(0.1)
                return None
            late = (not retries and world.now > ticket.expires) or mailbox.stopped(ticket.name)
        except StorageError:
            yield self.billed(1)
            return "StorageError"
        if world.happens("sandbox_dies"):
            yield self.billed(ticket.seconds)
            return "Runtime.ExitError"
        account = Receipt(0, 0, fault="late") if late else (yield from self.task(ticket, span))
        self.warm += 1
        self.bill += account.requests_usd
        told = {"seconds": world.now - began, "waited": began - launched_at(ticket.name), "retries": retries}
        told |= {"requests_usd": account.requests_usd + 3 * PUT + 2 * GET, "message": str(account.fault)}
        try:
            mailbox.post(ticket.name, dataclasses.replace(account, **told))
        except StorageError:
            return "StorageError"
        return None

    def task(self, ticket, span):
        """Reads that the bucket turns away are tried again, and the function is billed while it waits."""
        world, each, began = self.world, self.pace(), self.world.now
        wanted, limit = world.gets_each / each, ticket.seconds - 3
        if world.happens("hang") or each > limit:
            yield self.billed(limit)
            return Receipt(0, span.size * world.gets_each * GET, fault="timeout")
        most = max(1, min(span.size, int(min(ticket.pace, limit) / each)))
        done = refused = 0.0
        world.wanted_gets += wanted
        while done < most - 1e-9:
            served = min(1, world.limits.gets_per_second / world.wanted_gets)
            crowded = world.wanted_gets * 4 > world.limits.gets_per_second
            seconds = min((most - done) * each / served, STEP_SECONDS if crowded else limit)
            yield self.billed(seconds)
            done, refused = done + seconds * served / each, refused + seconds * wanted * (1 - served)
            overloaded = meter.is_overloaded(refused, done * world.gets_each + refused)
            if (done >= 1 and (overloaded or world.now - began > ticket.pace)) or world.now - began > limit - 2:
                break
        world.wanted_gets -= wanted
        world.seen["slow_down"] += overloaded
        count = int(done + 1e-6)
        self.useful_seconds += count * each
        yield self.billed(self.idle(count))
        usd = (2 + done * world.gets_each + (world.now - began) / 5) * GET + world.puts_each_call * PUT
        if world.poison.intersection(range(span.first, span.first + count)):
            return Receipt(0, usd, fault="crash")
        if not count or world.happens("storage"):
            return Receipt(0, usd, fault="storage", overloaded=overloaded)
        world.rows.update(range(span.first, span.first + count))
        return Receipt(0, usd, value=count, overloaded=overloaded)


def schedule(seed):
    """Run one job to its end under faults drawn from `seed`, starting the command again as often as it takes."""
    rng = random.Random(seed)
    count, platform = rng.randint(20, 300), rng.choice(["aws", "aws", "ibm"])
    limits = Limits(rng.choice([40, 5500, 5500]), rng.choice([1, 10, 1000, 1000]))
    if platform == "aws" and rng.random() < 0.2:
        limits = dataclasses.replace(limits, asleep=rng.uniform(60, 120))
    world = World(seed, platform, Faults.drawn(rng), limits, rng.sample(range(count), rng.choice([0, 0, 1, 2])))
    size, width = rng.choice([4, 16, 50]), rng.choice([2, 8, 40])
    # The least cap covers about three calls at their worst.
    world.count, world.budget = count, rng.choice([0.012, 0.02, 0.05, 1]) * (20 if platform == "ibm" else 1)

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
