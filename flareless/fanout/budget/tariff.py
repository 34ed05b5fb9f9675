"""What a call can cost at worst, and what it did cost."""

from __future__ import annotations

from dataclasses import dataclass

from flareless.fanout.budget.prices import FREE, Prices, prices
from flareless.fanout.calls import Demand, Receipt, Ticket

# The function's pickle, its claim, its receipt and the looks at the stop flag.
OWN_REQUESTS = Demand(seconds=0, gets=4, puts=2)
STOP_CHECK_SECONDS = 5

_LOG_BYTES = 4000  # The platform's own lines, and a traceback if no receipt could be written.
_LAST_WRITE_SECONDS = 0.25  # A receipt cannot time its own writing.
_REPEAT_SECONDS = 2
_LEAST_SECONDS = 6
_CLOCK_SKEW_SECONDS = 20
# By `large`: one vCPU, and Lambda's most for a wide solve.
_REHEARSED_MEGABYTES = {False: 1769, True: 10240}
_LONGEST_TASK_SECONDS = 6 * 3600
_LONGEST_QUEUE_SECONDS = 7 * 86_400


@dataclass(frozen=True)
class Tariff:
    """How one deployed function is billed.

    A call starts within `queue` seconds or never. Each of its `attempts` may be billed for `startup` and
    `timeout` seconds. Beside those the platform may deliver it `repeats` more times, which end at once.
    Where each call is billed for pulling its image, `usual_pull` is the seconds that estimates allow for it.
    In a rehearsal nothing fixes the timeout, so each call gets one to suit its task.
    """

    prices: Prices
    per_second: float
    timeout: float | None
    startup: float = 0
    queue: float = 0
    attempts: int = 1
    repeats: int = 0
    paced: bool = True
    usual_pull: float = 0

    def ticket(self, name: str, demand: Demand, now: float, patience: float = 1) -> Ticket:
        """`patience` grows when a task has run out of time or requests."""
        seconds = self.timeout or patience * (_LEAST_SECONDS + 3 * demand.seconds)
        gets = 2 * patience * demand.gets + 2 * OWN_REQUESTS.gets + min(seconds, 900) / STOP_CHECK_SECONDS + 10
        requests_usd = self.prices.in_region.of(gets, 2 * patience * demand.puts + 2 * OWN_REQUESTS.puts)
        # A straggler hands back what it has not reached, for others to share.
        pace = min(0.7 * seconds, 3 + 1.5 * demand.seconds) if self.paced else seconds
        latest = now + self.queue + (self.startup if self.usual_pull else 0)
        return Ticket(name, latest, pace, seconds, requests_usd, gets if self.prices.get else float("inf"))

    def _attempt(self, seconds: float, requests_usd: float) -> float:
        return seconds * self.per_second + requests_usd + self.prices.call + _LOG_BYTES / 1e9 * self.prices.log_gb

    def worst(self, ticket: Ticket) -> float:
        return self.attempts * self._attempt(self.startup + ticket.seconds, ticket.requests_usd)

    def deadline(self, ticket: Ticket) -> float:
        return ticket.expires + self.attempts * (self.startup + ticket.seconds) + _CLOCK_SKEW_SECONDS

    @property
    def repeat(self) -> float:
        """One delivery that finds its call already taken."""
        return self._attempt(self.startup + _REPEAT_SECONDS, self.prices.in_region.of(2, 2))

    @property
    def dropped(self) -> float:
        """A call that never left the platform's queue, and the platform's record of that."""
        return self._attempt(0, self.prices.in_region.of(puts=1))

    @property
    def _last_write(self) -> float:
        return _LAST_WRITE_SECONDS if self.timeout else 0

    def cost(self, receipt: Receipt, worst: float) -> float:
        """An attempt that left no receipt counts at its worst. A worker cannot tell the pull from the queue."""
        pull = min(max(receipt.waited, 0), self.startup) if self.usual_pull else 0
        last = self._attempt(pull + receipt.seconds + self._last_write, receipt.requests_usd)
        return min(worst, last + receipt.retries * worst / self.attempts)

    def expected(self, demand: Demand, calls: int) -> float:
        """Dollars for so many calls whose tasks add up to `demand`."""
        own = self.prices.in_region.of(OWN_REQUESTS.gets, OWN_REQUESTS.puts)
        each = self._attempt(self.usual_pull + self._last_write, own)
        return calls * each + demand.seconds * self.per_second + self.prices.in_region.of(demand.gets, demand.puts)


def unbilled(rehearsal: bool, large: bool) -> Tariff:
    """For calls that we do not pay for. A rehearsal prices and limits them as on Lambda."""
    if not rehearsal:
        return Tariff(FREE, 0, _LONGEST_TASK_SECONDS, queue=_LONGEST_QUEUE_SECONDS, paced=False)
    listed = prices("lambda_x86_64")
    return Tariff(listed, listed.per_second(_REHEARSED_MEGABYTES[large], 0), None, queue=_LONGEST_QUEUE_SECONDS)
