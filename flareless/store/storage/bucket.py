"""Objects in Amazon S3 (s3://) or IBM Cloud Object Storage (cos://), which speaks the same protocol."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    ConnectTimeoutError,
    EndpointConnectionError,
    ProxyConnectionError,
)
from botocore.httpsession import URLLib3Session
from botocore.session import get_session
from botocore.utils import get_environ_proxies

from flareless.errors import StorageError, UsageError
from flareless.store.storage import meter
from flareless.store.storage.entry import Entry, stamp_of

_LISTED_BYTES_PER_KEY = 400
_LOST_THE_RACE = ("PreconditionFailed", "ConditionalRequestConflict")
_STALE_CREDENTIALS = ("ExpiredToken", "ExpiredTokenException", "InvalidAccessKeyId", "InvalidClientTokenId")
_SAFE_TO_QUOTE = ("ValidationError", "AccessDenied", "AccessDeniedException")
_ADVICE = {
    **dict.fromkeys(_STALE_CREDENTIALS, "; renew your credentials and run the same command"),
    "NoSuchBucket": "; there is no such bucket",
    "SlowDown": "; the bucket is getting more requests than it can serve",
}


class Answered(StorageError):
    """A service turned a request down. Its message can quote credentials, so `detail` has it only if it is safe."""

    def __init__(self, subject: str, code: str, message: str = "") -> None:
        super().__init__(f"{subject}: the service answered {code}{_ADVICE.get(code, '')}")
        self.code, self.detail = code, message if code in _SAFE_TO_QUOTE else ""


class Unreached(StorageError):
    """No connection was made, so the request cannot have arrived."""


@contextlib.contextmanager
def service_errors(subject: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        code = error.response["Error"].get("Code", "")
        if code == "NoSuchKey":
            raise FileNotFoundError(2, "No such object", subject) from None
        raise Answered(subject, code, error.response["Error"].get("Message") or "") from None
    except (EndpointConnectionError, ConnectTimeoutError, ProxyConnectionError) as error:
        raise Unreached(f"{subject}: {error}") from None
    except BotoCoreError as error:
        raise StorageError(f"{subject}: {error}") from None


def aws_session() -> Any:
    """boto3's own sources of credentials, region and endpoints."""
    with service_errors("AWS"):
        return boto3.Session()


def http_session(url: str) -> Any:
    """A transport for signed requests, with the proxies and certificates that a boto3 client would use."""
    certificates = get_session().get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE") or True
    return URLLib3Session(verify=certificates, proxies=get_environ_proxies(url), timeout=20, max_pool_connections=64)


def _cos_settings() -> dict[str, str]:
    names = ("IBMCLOUD_REGION", "COS_HMAC_ACCESS_KEY_ID", "COS_HMAC_SECRET_ACCESS_KEY")
    unset = [name for name in names if not os.environ.get(name)]
    if unset:
        raise UsageError(f"a cos:// address needs {', '.join(unset)} in the environment; see docs/ibm.md")
    region, key, secret = (os.environ[name] for name in names)
    endpoint = os.environ.get("COS_ENDPOINT") or f"https://s3.{region}.cloud-object-storage.appdomain.cloud"
    return {"region_name": region, "endpoint_url": endpoint, "aws_access_key_id": key, "aws_secret_access_key": secret}


def _count_attempt(event_name: str, **_: Any) -> None:
    """botocore calls this before each attempt, so its retries are paid for too."""
    if event_name.endswith(("GetObject", "HeadBucket", "GetBucketLocation")):
        meter.charge(gets=1)
    else:
        meter.charge(puts=1)


def _count_refusal(response_dict: dict[str, Any] | None, **_: Any) -> None:
    if response_dict and response_dict["status_code"] in (429, 503):
        meter.charge(refusals=1)


def _address(uri: str) -> dict[str, str]:
    bucket, _, key = uri.partition("://")[2].partition("/")
    return {"Bucket": bucket, "Key": key}


class Bucket:
    def __init__(self, scheme: str) -> None:
        self._scheme, on_ibm = scheme, scheme == "cos"
        config = Config(
            retries={"mode": "standard", "max_attempts": 4},
            connect_timeout=10,
            read_timeout=20,
            max_pool_connections=64,
            request_checksum_calculation="when_required" if on_ibm else "when_supported",
        )
        with service_errors(f"{scheme}://"):
            settings = _cos_settings() if on_ibm else {}
            try:
                self._client = boto3.client("s3", config=config, **settings)
            except ValueError:
                raise UsageError(f"the endpoint of {scheme}:// must be an address such as https://host") from None
        self._client.meta.events.register("before-send.s3", _count_attempt)
        self._client.meta.events.register("response-received.s3", _count_refusal)

    def forget_connections(self) -> None:
        self._client.close()

    def _get(self, uri: str, **options: str) -> tuple[bytes, dict[str, Any]]:
        with service_errors(uri):
            reply = self._client.get_object(**_address(uri), **options)
            with contextlib.closing(reply["Body"]) as body:
                meter.charge(size=reply["ContentLength"])
                return body.read(), reply

    def read(self, uri: str, start: int, length: int | None) -> bytes:
        if length == 0:
            return b""
        span = {"Range": f"bytes={start}-{'' if length is None else start + length - 1}"} if start or length else {}
        try:
            return self._get(uri, **span)[0]
        except Answered as error:
            if error.code == "InvalidRange":  # It starts past the end.
                return b""
            raise

    def read_tail(self, uri: str, length: int) -> tuple[bytes, int]:
        """The last bytes, and the whole size."""
        content, reply = self._get(uri, Range=f"bytes=-{length}")
        return content, int(reply.get("ContentRange", f"/{len(content)}").rpartition("/")[2])

    def read_version(self, uri: str) -> tuple[bytes, str]:
        content, reply = self._get(uri)
        return content, reply["ETag"]

    def write(self, uri: str, content: memoryview, **condition: str) -> str:
        with service_errors(uri):
            return self._client.put_object(**_address(uri), Body=bytes(content), **condition)["ETag"]

    def swap(self, uri: str, content: bytes, version: str | None) -> str | None:
        try:
            return self.write(uri, memoryview(content), **({"IfMatch": version} if version else {"IfNoneMatch": "*"}))
        except FileNotFoundError:
            return None
        except Answered as error:
            if error.code in _LOST_THE_RACE:
                return None
            raise

    def _listing(self, uri: str, **options: str) -> Iterator[dict[str, Any]]:
        bucket, key = _address(uri).values()
        with service_errors(uri):
            for page in self._client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=key, **options):
                items = page.get("Contents", [])
                meter.charge(size=_LISTED_BYTES_PER_KEY * len(items))
                yield from items

    def entries(self, uri: str) -> Iterator[Entry]:
        bucket, key = _address(uri).values()
        for item in self._listing(uri):
            below = not key or item["Key"] == key or item["Key"].startswith(f"{key}/")
            if below and not item["Key"].endswith("/"):
                yield Entry(f"{self._scheme}://{bucket}/{item['Key']}", item["Size"], stamp_of(item["ETag"].encode()))

    def names(self, uri: str, first: str) -> list[str]:
        folder = f"{_address(uri)['Key']}/"
        names = (item["Key"][len(folder) :] for item in self._listing(f"{uri}/", StartAfter=folder + first[:-1]))
        return [name for name in names if name >= first]

    def remove(self, uri: str) -> None:
        keys = [{"Key": _address(entry.uri)["Key"]} for entry in self.entries(uri)]
        with service_errors(uri):
            for first in range(0, len(keys), 1000):
                batch = {"Objects": keys[first : first + 1000], "Quiet": True}
                self._client.delete_objects(Bucket=_address(uri)["Bucket"], Delete=batch)

    def delete(self, uri: str) -> None:
        with service_errors(uri):
            self._client.delete_object(**_address(uri))

    def region(self, uri: str) -> str:
        with service_errors(uri):
            if self._scheme == "cos":  # Such as us-south-smart: a region, and then a storage class.
                where = self._client.get_bucket_location(Bucket=_address(uri)["Bucket"])["LocationConstraint"]
                return "-".join((where or "unknown").split("-")[:2])
            reply = self._client.head_bucket(Bucket=_address(uri)["Bucket"])
        return reply.get("BucketRegion", "unknown")
