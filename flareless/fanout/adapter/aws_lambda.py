"""Send calls through Lithops' `aws_lambda` backend, to functions that it did not deploy."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

from flareless.errors import StorageError
from flareless.fanout.adapter import checked
from flareless.fanout.adapter.dispatch import Dispatcher
from flareless.fanout.adapter.payloads import Payload
from flareless.fanout.mailbox import Mailbox
from flareless.store.storage.bucket import Unreached, http_session, service_errors


class TurnedDown(Exception):
    """Lambda's status and name for an error. Its message is left out, since it can quote credentials."""

    def __init__(self, status: int, kind: str) -> None:
        super().__init__(f"HTTP {status} {kind}".strip())
        self.status = status


class NotSent(Exception):
    """The request cannot have arrived."""


class Unanswered(Exception):
    """The request may have arrived."""


class _Transport:
    """Lithops hard-codes Amazon's host, and ignores proxies and certificates. This goes as boto3 would."""

    def __init__(self, endpoint: str) -> None:
        self._session, self._endpoint = http_session(endpoint), endpoint.rstrip("/")

    def send(self, request: Any) -> Any:
        request.url = self._endpoint + urlsplit(request.url).path
        try:
            with service_errors(self._endpoint):
                reply = self._session.send(request)
        except Unreached as error:
            raise NotSent(str(error)) from None
        except StorageError as error:
            raise Unanswered(str(error)) from None
        if reply.status_code != 202:
            raise TurnedDown(reply.status_code, reply.headers.get("x-amzn-ErrorType", "").partition(":")[0])
        return reply


class LambdaCalls(Dispatcher):
    def __init__(self, client: Any, identity: dict[str, str], mailbox: Mailbox) -> None:
        # With the identity given, Lithops asks for none. It needs a role only to deploy, which it never does here.
        section = {"account_id": identity["Account"], "user_id": identity["UserId"], "execution_role": ""}
        section |= {"region": client.meta.region_name, "runtime": "flareless"}
        super().__init__("aws_lambda", {"aws_lambda": section}, mailbox)
        backend, endpoint = checked.attribute(self._handler, "backend"), client.meta.endpoint_url
        checked.replace(backend, "host", urlsplit(endpoint).netloc)
        checked.replace(backend, "session", _Transport(endpoint))
        checked.replace(backend, "_format_function_name", lambda function, _memory: function)

    def send(self, function: str, payload: Payload) -> None:
        with service_errors("AWS"):  # Signing may have to renew the credentials.
            self._handler.invoke(checked.updated(payload, runtime_name=function))
