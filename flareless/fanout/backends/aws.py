"""AWS Lambda, through Lithops' `aws_lambda` backend, on the functions that infra/aws deploys."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

from flareless.errors import StorageError
from flareless.fanout.adapter.dispatch import Dispatcher
from flareless.fanout.backends.base import Check
from flareless.fanout.backends.cloud import SIZES, Cloud
from flareless.fanout.budget.prices import prices
from flareless.fanout.budget.tariff import Tariff
from flareless.fanout.calls import Rejection, Ticket, Work
from flareless.fanout.mailbox import Mailbox
from flareless.fanout.worker.handler import one_call
from flareless.store.storage.bucket import Answered, aws_session, service_errors

# Lambda gives start-up 10 s. If that is not enough, it starts again inside the call's own timeout.
_STARTUP_SECONDS = 10
_LONGEST_EVENT_AGE = 300
_DEFAULT_WIDTH = 1000


def stack_name() -> str:
    return os.environ.get("FLARELESS_STACK") or "flareless"


class _TurnedDown(Exception):
    pass


class _Transport:
    """Lithops hard-codes Amazon's host and repeats error bodies. This goes where boto3 would, and repeats none."""

    def __init__(self, session: Any, endpoint: str) -> None:
        self._session, self._endpoint = session, endpoint.rstrip("/")

    def send(self, request: Any) -> Any:
        request.url = self._endpoint + urlsplit(request.url).path
        reply = self._session.send(request)
        if reply.status_code != 202:
            raise _TurnedDown(reply.status_code)
        return reply


class Lambda(Cloud):
    name, scheme = "aws", "s3://"

    def __init__(self) -> None:
        self._session = aws_session()
        self._dispatcher: Any = None
        self._tariffs: dict[bool, Tariff] = {}
        self._pool = ThreadPoolExecutor(64)

    def checks(self, root: str) -> Iterator[Check]:
        self.region = self._session.region_name
        yield Check("region", self.region or "none is set", "Set AWS_DEFAULT_REGION." * (not self.region))
        if not self.region:
            return
        try:
            with service_errors("STS"):
                self._identity = self._session.client("sts").get_caller_identity()
        except StorageError as error:
            yield Check("credentials", str(error), "Run `aws configure` or `aws sso login`, or set AWS_PROFILE.")
            return
        yield Check("credentials", f"account {self._identity['Account']}")
        yield self.check_source(root, "store")
        self._client = self._session.client("lambda")
        for large, size in SIZES.items():
            try:
                with service_errors(function := f"{stack_name()}-{size}"):
                    yield from self._function_checks(function, large)
            except Answered as error:
                missing = error.code == "ResourceNotFoundException"
                mend = self.redeploy if missing else "Attach the stack's DriverPolicy to your user or role."
                yield Check("function", f"{function} is not fully deployed" if missing else str(error), mend)

    def _function_checks(self, function: str, large: bool) -> Iterator[Check]:
        deployed = self._client.get_function(FunctionName=function)
        settings = deployed["Configuration"]
        yield self.check_image(function, deployed["Code"].get("ImageUri", "no image"))
        yield self.check_timeout(function, settings["Timeout"])
        events = self._client.get_function_event_invoke_config(FunctionName=function)
        retries, age = events.get("MaximumRetryAttempts", 2), events.get("MaximumEventAgeInSeconds", 21_600)
        mend = f"The cap needs no retries and at most {_LONGEST_EVENT_AGE} s. {self.redeploy}"
        found = f"{function} retries {retries} times and queues a call for {age} s"
        yield Check("retries", found, mend * (retries > 0 or age > _LONGEST_EVENT_AGE))
        listed = prices(f"lambda_{settings['Architectures'][0]}", self.region)
        per_second = listed.per_second(settings["MemorySize"], 0)
        self._tariffs[large] = Tariff(listed, per_second, settings["Timeout"], _STARTUP_SECONDS, age, repeats=1)
        if not large:
            shared = self._client.get_account_settings()["AccountLimit"]["UnreservedConcurrentExecutions"]
            self.most = deployed.get("Concurrency", {}).get("ReservedConcurrentExecutions", shared)
            self.width = min(self.most, _DEFAULT_WIDTH)
            mend = f"Ask Service Quotas for more Lambda concurrent executions. {self.redeploy}"
            yield Check("quota", f"{self.most:,} functions at once", mend * (self.most < 1))

    def tariff(self, large: bool) -> Tariff:
        return self._tariffs[large]

    def _dispatch(self, mailbox: Mailbox) -> Any:
        # With the identity given, Lithops asks for none. It needs a role only to deploy, which it never does here.
        identity = {"account_id": self._identity["Account"], "user_id": self._identity["UserId"]}
        section = {"region": self.region, "execution_role": "", "runtime": "flareless", **identity}
        dispatcher = Dispatcher("aws_lambda", {"aws_lambda": section}, mailbox)
        backend, endpoint = dispatcher.handler.backend, self._client.meta.endpoint_url
        backend.host, backend.session = urlsplit(endpoint).netloc, _Transport(backend.session, endpoint)
        backend._format_function_name = lambda runtime, _memory: f"{stack_name()}-{runtime}"
        return dispatcher

    def launch(self, work: Work, calls: Sequence[tuple[Ticket, Any]], mailbox: Mailbox) -> dict[str, Rejection]:
        self._dispatcher = dispatcher = self._dispatcher or self._dispatch(mailbox)
        payload = dispatcher.payload(work, calls, self.tariff(work.large)) | {"runtime_name": SIZES[work.large]}

        def invoke(index: int) -> Rejection | None:
            try:
                dispatcher.handler.invoke(one_call(payload, index))
            except _TurnedDown as error:
                return self.rejection(error.args[0], "Lambda")
            except Exception:  # The request may have arrived, so its money stays reserved.
                return None
            return None

        answers = zip(calls, self._pool.map(invoke, range(len(calls))), strict=True)
        return {ticket.name: rejection for (ticket, _), rejection in answers if rejection}

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
