import json
import os
import sys

import pytest

RECORDER = """#!{python}
import json, os, sys
name, folder = os.path.basename(sys.argv[0]), os.path.basename(os.getcwd())
entry = {{"program": name, "folder": folder, "arguments": sys.argv[1:], "environment": dict(os.environ)}}
if sys.argv[1] == "build":
    entry["requirements"] = open(os.path.join(sys.argv[-1], "requirements.txt")).read().split()
with open({log!r}, "a") as log:
    print(json.dumps(entry), file=log)
if sys.argv[1] == "apply":
    known = {{name: "the-" + name for name in "instance bucket access_key_id secret_access_key project".split()}}
    if folder == "compute":
        known |= {{"repository": "us.icr.io/space/worker", "packages": os.environ["TF_VAR_packages"]}}
    json.dump({{name: {{"value": value}} for name, value in known.items()}}, open("terraform.tfstate", "w"))
if sys.argv[1] == "output":
    print(open("terraform.tfstate").read() if os.path.exists("terraform.tfstate") else "{{}}")
else:
    print("what a program prints")
sys.exit(sys.argv[1] == os.environ.get("FAILING_STEP"))
"""


@pytest.fixture
def commands(tmp_path, monkeypatch):
    """Docker and OpenTofu are scripts that note what they were asked. The step named in FAILING_STEP fails."""
    log = tmp_path / "log"
    log.touch()
    for name in ("docker", "tofu"):
        (tmp_path / name).write_text(RECORDER.format(python=f"{sys.executable} -S", log=str(log)))
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return lambda: [json.loads(line) for line in log.read_text().splitlines()]
