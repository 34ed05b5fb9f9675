"""What a call can cost at worst, and what it did cost."""

from __future__ import annotations

from dataclasses import dataclass

from flareless.fanout.budget.prices import Prices
from flareless.fanout.calls import Demand, Receipt, Ticket

# The function's pickle, its claim, its receipt and the looks at the stop flag.
OWN_REQUESTS = Demand(seconds=0, gets=4, puts=2)
STOP_CHECK_SECONDS = 5
# By `large`: one vCPU for images, and Lambda's most for a wide solve.
LAMBDA_MEGABYTES = {False: 1769, True: 10240}

_LOG_BYTES = 4000  # The platform's own lines, and a traceback if no receipt could be written.
_LAST_WRITE_SECONDS = 0.25  # A receipt cannot time its own writing.
_REPEAT_SECONDS = 2
_LEAST_SECONDS = 6
_CLOCK_SKEW_SECONDS = 20


@dataclass(frozen=True)
class Tariff:
    """How one deployed function is billed.

    A call starts within `queue` seconds or never. Each of its `attempts` may be billed for `startup` and
    `timeout` seconds. Beside those the platform may deliver it `repeats` more times, which end at once.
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

    def ticket(self, name: str, demand: Demand, now: float, patience: float = 1) -> Ticket:
        """`patience` grows when a task has run out of time or requests."""
        seconds = self.timeout or patience * (_LEAST_SECONDS + 3 * demand.seconds)
        gets = 2 * patience * demand.gets + 2 * OWN_REQUESTS.gets + min(seconds, 900) / STOP_CHECK_SECONDS
        requests_usd = self.prices.in_region.of(gets + 10, 2 * patience * demand.puts + 2 * OWN_REQUESTS.puts)
        # A straggler hands back what it has not reached, for others to share.
        pace = min(0.7 * seconds, 3 + 1.5 * demand.seconds) if self.paced else seconds
        return Ticket(name, now + self.queue, pace, seconds, requests_usd)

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

    def cost(self, receipt: Receipt, worst: float) -> float:
        """An attempt that left no receipt counts at its worst."""
        last = self._attempt(receipt.seconds + _LAST_WRITE_SECONDS * bool(self.timeout), receipt.requests_usd)
        return min(worst, last + receipt.retries * worst / self.attempts)

    def expected(self, demand: Demand, calls: int) -> float:
        """Dollars for so many calls whose tasks add up to `demand`."""
        own = self.prices.in_region.of(OWN_REQUESTS.gets, OWN_REQUESTS.puts)
        each = self._attempt(_LAST_WRITE_SECONDS * bool(self.timeout), own)
        return calls * each + demand.seconds * self.per_second + self.prices.in_region.of(demand.gets, demand.puts)
