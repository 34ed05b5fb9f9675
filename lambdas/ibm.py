"""Code Engine's entry point: one instance of a job run does one call. `python -m lambdas.ibm`."""

from __future__ import annotations

import base64
import json
import os

from lambdas import warm

# An allowance for what Code Engine bills after Python ends, and for a clock that differs from the driver's.
_UNSEEN_SECONDS = 10
_MOST_RETRIES = 3


def main() -> None:
    warm.start()
    from flareless.fanout.adapter.payloads import one_call
    from flareless.fanout.worker import handler

    payload = one_call(json.loads(base64.b64decode(os.environ["PAYLOAD"])), int(os.environ["JOB_INDEX"]))
    handler.serve_in_cloud(payload, int(os.environ.get("JOB_INDEX_RETRY_COUNT", _MOST_RETRIES)), _UNSEEN_SECONDS)


if __name__ == "__main__":
    main()
