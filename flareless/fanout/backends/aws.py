"""AWS Lambda, on the functions that `flareless deploy aws` sets up."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from flareless import progress
from flareless.errors import StorageError
from flareless.fanout.adapter.aws_lambda import LambdaCalls, NotSent, TurnedDown, Unanswered
from flareless.fanout.adapter.payloads import call_in, one_call
from flareless.fanout.backends.base import Check, Options, check
from flareless.fanout.backends.cloud import PACKAGES_VARIABLE, SIZES, Cloud
from flareless.fanout.budget.prices import Prices, prices
from flareless.fanout.budget.tariff import Tariff
from flareless.fanout.calls import Ending, Rejection, Ticket, Work, launched_at
from flareless.fanout.mailbox import Mailbox
from flareless.store.storage import meter, objects
from flareless.store.storage.bucket import Answered, aws_session, service_errors

# Lambda gives start-up 10 s. If that is not enough, it starts again inside the call's own timeout.
_STARTUP_SECONDS = 10
_LONGEST_EVENT_AGE = 300
_FAILURES_POLL_SECONDS = 8
_CLOCK_SKEW_SECONDS = 60
_INACTIVE = 409


def stack_name() -> str:
    return os.environ.get("FLARELESS_STACK") or "flareless"


def lambda_tariff(listed: Prices, megabytes: int, timeout: float, event_age: float) -> Tariff:
    return Tariff(listed, listed.per_second(megabytes, 0), timeout, _STARTUP_SECONDS, event_age, repeats=1)


def ending_in(record: dict[str, Any]) -> Ending:
    """What Lambda's record of a failed event says."""
    context, response = record["requestContext"], record.get("responsePayload") or {}
    if not context.get("approximateInvokeCount") and not response:
        cause = "the account has no concurrency to spare; lower --workers, or ask Service Quotas for more"
        return Ending("late", f"Lambda dropped its call unstarted ({context['condition']}), because {cause}")
    kind, text = response.get("errorType") or context["condition"], response.get("errorMessage", "")
    message = f"Lambda reports {kind}: {text}"[:500]
    if kind == "Sandbox.Timedout" or "timed out after" in text:
        return Ending("timeout", message)
    if kind == "Runtime.OutOfMemory" or "signal: killed" in text:
        return Ending("crash", message)
    if kind.startswith("Runtime.") and kind != "Runtime.ExitError":
        return Ending("refused", f"the workers could not start. {message}")
    return Ending("lost", message)


class Lambda(Cloud):
    name, scheme = "aws", "s3://"
    default_workers = 500  # Each function's start is billed, and more would save only seconds.
    gets_per_second = 5500  # What S3 promises for one prefix, until it has rescaled.
    more_memory = (
        "Run `flareless deploy aws --reduce-memory 10240` (a new account must first ask AWS Support to lift its "
        "limit of 3008 MB), or take fewer columns."
    )

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._session = aws_session()
        self._calls: LambdaCalls | None = None
        self._pool = ThreadPoolExecutor(64)
        self._failure_folders: dict[bool, str] = {}
        self._failures: dict[str, Ending] = {}
        self._records_read: set[str] = set()
        self._next_look = 0.0
        self._called: set[bool] = set()
        self._told_of_waking = False

    def checks(self, root: str) -> Iterator[Check]:
        self.region = self._session.region_name
        yield check("region", self.region or "none is set", bool(self.region), "Set AWS_DEFAULT_REGION.")
        if not self.region:
            return
        try:
            with service_errors("STS"):
                self._identity = self._session.client("sts").get_caller_identity()
        except StorageError as error:
            mend = "Run `aws configure` or `aws sso login`. Behind a proxy, set HTTPS_PROXY and AWS_CA_BUNDLE."
            yield Check("credentials", str(error), mend)
            return
        yield Check("credentials", f"account {self._identity['Account']}")
        yield self.check_source(root, "store")
        self._client = self._session.client("lambda")
        for large in SIZES:
            function = self._function(large)
            try:
                with service_errors(function):
                    yield from self._function_checks(function, large)
            except Answered as error:
                if error.code == "ResourceNotFoundException":
                    yield Check("function", f"{function} is not fully deployed", self.redeploy)
                else:
                    yield Check("function", str(error), "Attach the stack's DriverPolicy to your user or role.")
            except StorageError as error:
                yield Check("network", str(error), "Behind a proxy, set HTTPS_PROXY and AWS_CA_BUNDLE.")
        if self.tariffs:
            yield self._check_pull_policy()

    @staticmethod
    def _function(large: bool) -> str:
        return f"{stack_name()}-{SIZES[large]}"

    def _function_checks(self, function: str, large: bool) -> Iterator[Check]:
        deployed = self._client.get_function(FunctionName=function)
        settings = deployed["Configuration"]
        yield self._check_state(function, settings)
        yield self.check_image(function, deployed["Code"].get("ImageUri", "no image"))
        yield self.check_timeout(function, settings["Timeout"])
        self.megabytes[large] = settings["MemorySize"]
        yield Check("memory", f"{function} has {settings['MemorySize']:,} MB")
        self.packages = settings.get("Environment", {}).get("Variables", {}).get(PACKAGES_VARIABLE, "").split()

        events = self._client.get_function_event_invoke_config(FunctionName=function)
        retries, age = events.get("MaximumRetryAttempts", 2), events.get("MaximumEventAgeInSeconds", 21_600)
        mend = f"The cap needs no retries and at most {_LONGEST_EVENT_AGE} s. {self.redeploy}"
        found = f"{function} retries {retries} times and queues a call for {age} s"
        yield check("retries", found, retries == 0 and age <= _LONGEST_EVENT_AGE, mend)
        destination = events.get("DestinationConfig", {}).get("OnFailure", {}).get("Destination", "")
        bucket = destination.partition(":s3:::")[2]
        self._failure_folders[large] = f"s3://{bucket}/aws/lambda/async/{function}"
        found = f"{function} records why a call failed in {bucket or 'no bucket'}"
        yield check("failures", found, bool(bucket), self.redeploy)
        listed = prices(f"lambda_{settings['Architectures'][0]}", self.region)
        self.tariffs[large] = lambda_tariff(listed, settings["MemorySize"], settings["Timeout"], age)

        shared = self._client.get_account_settings()["AccountLimit"]["UnreservedConcurrentExecutions"]
        quota = self.quotas[large] = deployed.get("Concurrency", {}).get("ReservedConcurrentExecutions", shared)
        mend = f"Ask Service Quotas for more Lambda concurrent executions. {self.redeploy}"
        yield check("quota", f"{function} may run {quota:,} calls at once", quota >= 1, mend)

    def _check_state(self, function: str, settings: dict[str, Any]) -> Check:
        state = settings.get("State", "Active")
        if state in ("Active", "Pending") and settings.get("LastUpdateStatus") == "Failed":
            return Check(
                "state", f"{function} failed to update: {settings.get('LastUpdateStatusReason')}", self.redeploy
            )
        if state == "Active":
            return Check("state", f"{function} is active")
        if state == "Pending" or (state == "Inactive" and settings.get("StateReasonCode") == "Idle"):
            return Check("state", f"{function} is {state.lower()}; the first call waits a minute or two for it")
        return Check("state", f"{function} is {state}: {settings.get('StateReason')}", self.redeploy)

    def _check_pull_policy(self) -> Check:
        """Without it a function works until it has been idle, and then cannot fetch its image again."""
        try:
            with service_errors("the image repository"):
                policy = self._session.client("ecr").get_repository_policy(repositoryName=stack_name())["policyText"]
        except StorageError as error:
            return Check("registry", str(error), self.redeploy)
        if "lambda.amazonaws.com" not in policy:
            return Check("registry", "its policy does not let Lambda pull the image", self.redeploy)
        return Check("registry", "Lambda may pull the image")

    def launch(self, work: Work, calls: Sequence[tuple[Ticket, Any]], mailbox: Mailbox) -> dict[str, Rejection]:
        if not self._calls:
            self._calls = LambdaCalls(self._client, self._identity, mailbox)
        sender, function = self._calls, self._function(work.large)
        payload = sender.payload(work, calls, self.tariff(work.large))
        self._called.add(work.large)

        def invoke(index: int) -> Rejection | None:
            try:
                sender.send(function, one_call(payload, index))
            except TurnedDown as answer:
                if answer.status == _INACTIVE:
                    return self._wait_for(function)
                return self.rejection(answer.status, f"Lambda answered {answer}")
            except (NotSent, StorageError) as error:
                return Rejection("throttled", f"Lambda cannot be reached: {error}")
            except Unanswered as error:
                return Rejection("lost", f"Lambda did not acknowledge its call: {error}")
            return None

        answers = zip(calls, self._pool.map(invoke, range(len(calls))), strict=True)
        return {ticket.name: rejection for (ticket, _), rejection in answers if rejection}

    def _wait_for(self, function: str) -> Rejection:
        """A function that has been idle refuses calls while it wakes. One that has failed never wakes."""
        try:
            with service_errors(function):
                state = self._check_state(function, self._client.get_function(FunctionName=function)["Configuration"])
        except StorageError as error:
            return Rejection("throttled", f"{function} is not ready for calls, and then {error}")
        if state.mend:
            return Rejection("refused", str(state))
        if not self._told_of_waking:
            self._told_of_waking = True
            progress.log.info("%s has been idle. Waiting a minute or two for Lambda to wake it.", function)
        return Rejection("throttled", f"{function} does not wake from being idle (HTTP 409). {self.redeploy}")

    def ended(self, calls: Collection[str]) -> dict[str, Ending]:
        """Lambda writes a record to the bucket for each event that failed or that it dropped."""
        oldest = launched_at(min(calls))
        if time.time() > max(self._next_look, oldest + _FAILURES_POLL_SECONDS):
            self._next_look = time.time() + _FAILURES_POLL_SECONDS
            first = time.strftime("%Y/%m/%d/%Y-%m-%dT%H.%M.%S", time.gmtime(oldest - _CLOCK_SKEW_SECONDS))
            for folder in (self._failure_folders[large] for large in self._called or SIZES):
                self._read_records([f"{folder}/{name}" for name in objects.names(folder, first)])
        return {name: ending for name, ending in self._failures.items() if name in calls}

    def _read_records(self, uris: Sequence[str]) -> None:
        unread = [uri for uri in uris if uri not in self._records_read]
        with meter.threads(16) as pool:
            for record in map(json.loads, pool.map(objects.read, unread)):
                name = call_in(record.get("requestPayload"))
                if name:
                    self._failures[name] = ending_in(record)
        self._records_read.update(unread)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
