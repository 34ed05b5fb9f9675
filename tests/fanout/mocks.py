"""Loopback stand-ins for Lambda and Code Engine. They run our real entry points, and bill what they run."""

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

from flareless.fanout.worker import image

ROOT = Path(__file__).parents[2]


class StandIn(ThreadingHTTPServer):
    """`answer(method, path, body)` gives a status, a JSON value and perhaps headers."""

    def __init__(self, environment=None, python=sys.executable, folder=ROOT):
        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, value, *headers = self.server.answer(self.command, self.path.partition("?")[0], body)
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
        self.processes.append(
            process := subprocess.Popen([python, "-B", "-m", *arguments], cwd=folder, env=environment)
        )
        return process

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()
        self.shutdown()
        self.server_close()


class FakeLambda(StandIn):
    """One sandbox under awslambdaric, a queue of events, and as much of the control plane as a driver reads.

    `script` says what happens to the next calls: throttle, repeat, forbid or drop.
    """

    def __init__(self, **options):
        super().__init__(**options)
        self.events, self.script, self.deliveries = queue.Queue(), collections.deque(), 0
        self.settings = {"MaximumRetryAttempts": 0, "MaximumEventAgeInSeconds": 60}
        self.timeout_seconds, self.functions, self._began, self._starting = 90, set(), 0, threading.Lock()

    def reset(self):
        self.events.join()
        self.payloads, self.billed_seconds, self.deliveries = [], 0.0, 0

    def answer(self, method, path, body):
        if path.endswith("/runtime/invocation/next"):
            event, self._began = self.events.get(), self._began or time.time()
            self.deliveries += 1
            deadline = str(round(1000 * (time.time() + self.timeout_seconds)))
            headers = {"Aws-Request-Id": uuid.uuid4().hex, "Deadline-Ms": deadline, "Invoked-Function-Arn": "arn"}
            return 200, event, {f"Lambda-Runtime-{name}": text for name, text in headers.items()}
        if "/runtime/" in path:
            self.billed_seconds, self._began = self.billed_seconds + time.time() - self._began, 0
            self.events.task_done()
            return 202, {}
        if path.endswith("/invocations"):
            return self._invoke(path.split("/")[-2], json.loads(body))
        if "account-settings" in path:
            return 200, {"AccountLimit": {"UnreservedConcurrentExecutions": 10}}
        if path.endswith("/event-invoke-config"):
            return 200, self.settings
        if not re.search(r"/flareless-(map|reduce)$", path):
            return 404, {}, {"x-amzn-ErrorType": "ResourceNotFoundException"}
        settings = {"Timeout": self.timeout_seconds, "MemorySize": 1769, "Architectures": ["x86_64"]}
        return 200, {"Configuration": settings, "Code": {"ImageUri": f"repository:{self.tag}-x86_64-0"}}

    def _invoke(self, function, event):
        fate = self.script.popleft() if self.script else None
        if fate in ("throttle", "forbid"):
            return 429 if fate == "throttle" else 403, {"message": "signed with dummy-secret"}
        self.payloads.append(event)
        self.functions.add(function)
        for _ in range({"repeat": 2, "drop": 0}.get(fate, 1)):
            self.events.put(event)
        with self._starting:
            if not self.processes:
                self._began = time.time()
                self.spawn("awslambdaric", "lambdas.aws.handler", AWS_LAMBDA_RUNTIME_API=self.url[7:])
        return 202, None, {"x-amzn-RequestId": uuid.uuid4().hex}


class FakeCodeEngine(StandIn):
    """IAM's tokens, and one project. The first `evictions` instances are killed, and retried."""

    def __init__(self, secret, **options):
        super().__init__(**options)
        self.secret, self.config_maps, self.runs, self.submitted, self.evictions = secret, {}, {}, [], 0

    def answer(self, method, path, body):
        if path == "/identity/token":
            claims = base64.urlsafe_b64encode(json.dumps({"iat": time.time(), "exp": time.time() + 3600}).encode())
            return 200, {"access_token": f"e30.{claims.decode().rstrip('=')}.c2ln", "refresh_token": "none"}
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
                self.runs[sent["name"]] = run = {"name": sent["name"], "status": "running"}
                threading.Thread(target=self._run, args=(sent, run), daemon=True).start()
            return 201, sent
        limits = {"scale_cpu_limit": "1", "scale_memory_limit": "4G", "scale_max_execution_time": 120}
        job = {"name": name, "image_reference": f"worker:{self.tag}-x86_64-0", "scale_retry_limit": 3, **limits}
        return 200, {"": {"status": "active"}, "jobs": job, "job_runs": {"job_runs": list(self.runs.values())}}[kind]

    def _run(self, sent, run):
        variables = {}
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
        run["status"] = "completed"
