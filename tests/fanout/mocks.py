"""Mocks of Lambda and Code Engine on loopback. They run our real entry points, and bill what they run."""

import base64
import collections
import contextlib
import json
import os
import queue
import re
import subprocess
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

from flareless.fanout.worker import image
from flareless.store.storage import objects

ROOT = Path(__file__).parents[2]
# An asynchronous call is throttled only for its rate of requests, and never for want of concurrency.
REFUSALS = {
    "throttle": (429, "TooManyRequestsException"),
    "forbid": (403, "ExpiredTokenException"),
    "asleep": (409, "ResourceConflictException"),
    "broken": (500, "ServiceException"),
}


class Mock(ThreadingHTTPServer):
    """`answer(method, path, body)` gives a status, a JSON value and perhaps headers."""

    def __init__(self, environment=None, python=sys.executable, folder=ROOT):
        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, value, *headers = self.server.answer(self.command, urlsplit(self.path).path, body)
                content = b"" if value is None else json.dumps(value).encode()
                with contextlib.suppress(OSError):
                    self.send_response(status)
                    for name, text in {"Content-Type": "application/json", **dict(*headers)}.items():
                        self.send_header(name, text)
                    self.send_header("Content-Length", len(content))
                    self.end_headers()
                    self.wfile.write(content)

            do_GET = do_POST = do_DELETE = respond

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.tag = f"http://127.0.0.1:{self.server_port}", image.fingerprint()
        self._how = python, folder, environment or {}
        self.processes, self.billed_seconds, self.payloads = [], 0.0, []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def spawn(self, *arguments, **variables):
        python, folder, environment = self._how
        environment = os.environ | {"PYTHONPATH": str(folder)} | environment | variables
        self.processes.append(subprocess.Popen([python, "-B", "-m", *arguments], cwd=folder, env=environment))
        return self.processes[-1]

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()
        self.shutdown()
        self.server_close()


class FakeLambda(Mock):
    """One sandbox under awslambdaric, a queue of events, and as much of the control plane as a driver reads.

    `script` says what happens to the next calls: throttle, forbid, asleep, repeat, drop, or an error's name.
    Of an event that it drops or that fails, it writes a record to the bucket `failures`.
    """

    def __init__(self, **options):
        super().__init__(**options)
        self.events, self.script, self.deliveries = queue.Queue(), collections.deque(), 0
        destination = {"OnFailure": {"Destination": "arn:aws:s3:::failures"}}
        self.settings = {"MaximumRetryAttempts": 0, "MaximumEventAgeInSeconds": 60, "DestinationConfig": destination}
        self.configuration = {"State": "Active", "Timeout": 90, "MemorySize": 1769, "Architectures": ["x86_64"]}
        self.concurrency, self.functions, self._began, self._starting = 10, set(), 0, threading.Lock()

    def reset(self):
        self.events.join()
        self.script.clear()
        self.payloads, self.billed_seconds, self.deliveries = [], 0.0, 0

    def answer(self, method, path, body):
        if path.endswith("/runtime/invocation/next"):
            event, self._began = self.events.get(), self._began or time.time()
            self.deliveries += 1
            deadline = str(round(1000 * (time.time() + self.configuration["Timeout"])))
            headers = {"Aws-Request-Id": uuid.uuid4().hex, "Deadline-Ms": deadline, "Invoked-Function-Arn": "arn"}
            return 200, event, {f"Lambda-Runtime-{name}": text for name, text in headers.items()}
        if "/runtime/" in path:
            self.billed_seconds, self._began = self.billed_seconds + time.time() - self._began, 0
            self.events.task_done()
            return 202, {}
        if path.endswith("/invocations"):
            return self._invoke(path.split("/")[-2], json.loads(body))
        if "account-settings" in path:
            return 200, {"AccountLimit": {"UnreservedConcurrentExecutions": self.concurrency}}
        if path.endswith("/event-invoke-config"):
            return 200, self.settings
        if not re.search(r"/flareless-(map|reduce)$", path):
            return 404, {}, {"x-amzn-ErrorType": "ResourceNotFoundException"}
        return 200, {"Configuration": self.configuration, "Code": {"ImageUri": f"repository:{self.tag}-x86_64-0"}}

    def _record(self, function, event, fate):
        record = {"requestContext": {"condition": "EventAgeExceeded", "approximateInvokeCount": 0}}
        if fate != "drop":
            record["requestContext"] = {"condition": "RetriesExhausted", "approximateInvokeCount": 1}
            record["responsePayload"] = {"errorType": fate, "errorMessage": "what went wrong"}
        key = f"aws/lambda/async/{function}/{time.strftime('%Y/%m/%d/%Y-%m-%dT%H.%M.%S', time.gmtime())}-{uuid.uuid4()}"
        objects.write(f"s3://failures/{key}", json.dumps(record | {"requestPayload": event}).encode())

    def _invoke(self, function, event):
        fate = self.script.popleft() if self.script else None
        accepted = 202, None, {"x-amzn-RequestId": uuid.uuid4().hex}
        if fate in REFUSALS:
            status, kind = REFUSALS[fate]
            return status, {"message": "signed with dummy-secret"}, {"x-amzn-ErrorType": kind}
        self.payloads.append(event)
        self.functions.add(function)
        if fate not in (None, "repeat"):
            self._record(function, event, fate)
            return accepted
        for _ in range(2 if fate == "repeat" else 1):
            self.events.put(event)
        with self._starting:
            if not self.processes:
                self._began = time.time()
                self.spawn("awslambdaric", "lambdas.aws.handler", AWS_LAMBDA_RUNTIME_API=self.url[7:])
        return accepted


class FakeCodeEngine(Mock):
    """IAM's tokens, a registry and one project. The first `evictions` instances are killed, and retried.

    While `failure` is set, runs stay pending, and every instance gives that as its reason.
    """

    def __init__(self, secret, **options):
        super().__init__(**options)
        self.secret, self.config_maps, self.runs, self.submitted, self.evictions = secret, {}, {}, [], 0
        self.images, self.failure = {self.reference: "sha256:1"}, None

    @property
    def reference(self):
        return f"us.icr.io/space/worker:{self.tag}-x86_64-0"

    def _registry(self, method, path):
        digests = {f"{name.partition(':')[0]}@{digest}": name for name, digest in self.images.items()}
        if method == "DELETE":
            del self.images[digests[unquote(path.rpartition("/")[2])]]
            return 200, {}
        return 200, [{"RepoTags": [name], "RepoDigests": [digest]} for digest, name in digests.items()]

    def answer(self, method, path, body):
        if path == "/identity/token":
            claims = {"iat": time.time(), "exp": time.time() + 3600, "account": {"bss": "account"}}
            encoded = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
            return 200, {"access_token": f"e30.{encoded}.c2ln", "refresh_token": "none"}
        if path.startswith("/api/v1/images"):
            return self._registry(method, path)
        kind, name = (*path.split("/")[4:], "", "")[:2]
        if method == "DELETE":
            (self.runs if kind == "job_runs" else self.config_maps).pop(name, None)
            return 202, None
        if method == "POST":
            sent = json.loads(body)
            if kind == "config_maps":
                self.config_maps[sent["name"]] = sent["data"]
                self.payloads.append(base64.b64decode(sent["data"]["lithops.payload"]).decode())
            else:
                self.submitted.append(sent)
                run = {"name": sent["name"], "status": "pending", "status_details": {"indices_details": {}}}
                self.runs[sent["name"]] = run
                threading.Thread(target=self._run, args=(sent, run), daemon=True).start()
            return 201, sent
        cpu, memory = ("2", "16G") if name.endswith("reduce") else ("1", "4G")
        limits = {"scale_cpu_limit": cpu, "scale_memory_limit": memory, "scale_max_execution_time": 120}
        job = {"name": name, "image_reference": f"private.{self.reference}", "scale_retry_limit": 3, **limits}
        return 200, {"": {"status": "active"}, "jobs": job, "job_runs": {"job_runs": list(self.runs.values())}}[kind]

    def _run(self, sent, run):
        variables, details = {}, run["status_details"]["indices_details"]
        if self.failure:
            details["0"] = {"status": "pending", "retries": 0, "last_failure_reason": self.failure}
            return
        for variable in sent["run_env_variables"]:
            if variable["type"] == "secret_full_reference":
                variables |= self.secret
            else:
                variables[variable["name"]] = variable.get("value") or self.config_maps[sent["name"]][variable["key"]]
        for index in range(int(sent["scale_array_spec"].split("-")[1]) + 1):
            for retries in range(4):
                began = time.time()
                process = self.spawn(
                    "lambdas.ibm", JOB_INDEX=str(index), JOB_INDEX_RETRY_COUNT=str(retries), **variables
                )
                if self.evictions:
                    self.evictions -= 1
                    process.kill()
                status = process.wait()
                self.billed_seconds += time.time() - began
                if not status:
                    break
            details[str(index)] = {"status": "failed" if status else "succeeded", "retries": retries}
        run["status"] = "completed"
