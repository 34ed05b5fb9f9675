"""The templates are linted, and AWS's is deployed to moto. Docker is a script that notes what it was asked."""

import json
import os
import re
import subprocess
import sys
from argparse import Namespace
from importlib import metadata

import boto3
import cfnlint.api
import hcl2
import pytest

from flareless.fanout.worker import image
from infra import aws, ibm
from tests.fanout.standins import ROOT

NO_OPTIONS = dict.fromkeys(("email", "alert", "arch", "source", "reduce_memory")) | {"recipe": []}
RECORDER = """#!{python}
import json, os, sys
name = os.path.basename(sys.argv[0])
with open({log!r}, "a") as log:
    print(json.dumps([name, os.path.basename(os.getcwd()), *sys.argv[1:]]), file=log)
if sys.argv[1] == "output":
    names = "instance bucket access_key_id secret_access_key project repository".split()
    print(json.dumps({{name: {{"value": "the-" + name}} for name in names}}))
"""


@pytest.fixture
def commands(tmp_path, monkeypatch):
    for name in ("docker", "tofu"):
        (tmp_path / name).write_text(RECORDER.format(python=sys.executable, log=str(tmp_path / "log")))
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return lambda: [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]


def test_the_stack_passes_cfn_lint():
    assert cfnlint.api.lint(aws.TEMPLATE.read_text(), regions=["us-east-1"]) == []


@pytest.mark.parametrize("part", ["data", "compute"])
def test_the_ibm_templates_parse_and_declare_what_they_use(part):
    text = (ibm.HERE / part / "main.tf").read_text()
    assert hcl2.loads(text)["resource"]
    declared = {".".join(names) for names in re.findall(r'^(?:resource|data) "(\w+)" "(\w+)"', text, re.M)}
    assert set(re.findall(r"\bibm_\w+\.\w+", text)) <= declared
    assert set(re.findall(r"\bvar\.(\w+)", text)) == set(re.findall(r'^variable "(\w+)"', text, re.M))


def test_aws_deploy_makes_a_private_store_and_destroy_keeps_its_data(s3, commands, monkeypatch):
    monkeypatch.setenv("FLARELESS_STACK", "trial")
    monkeypatch.setattr(aws, "_concurrency", lambda _: 900)  # moto has no account settings.
    aws.deploy(Namespace(**NO_OPTIONS | {"email": "user@example.org", "arch": "arm64"}))
    build, login, push = commands()
    assert {"linux/arm64", f"TAG={image.fingerprint()}", f"PYTHON={image.PYTHON}"} <= set(build)
    assert "--password-stdin" in login
    function = boto3.client("lambda").get_function(FunctionName="trial-map")
    assert function["Configuration"]["MemorySize"] == 1769
    assert f"/trial:{image.fingerprint()}-arm64" in push[-1]
    bucket = "trial-123456789012-us-east-1"
    assert s3.get_bucket_encryption(Bucket=bucket)["ServerSideEncryptionConfiguration"]["Rules"]
    s3.put_object(Bucket=bucket, Key="store/kept", Body=b"data")
    aws.destroy(Namespace())
    assert not [one for one in boto3.client("lambda").list_functions()["Functions"] if "trial" in one["FunctionName"]]
    assert s3.get_object(Bucket=bucket, Key="store/kept")["Body"].read() == b"data"


def test_ibm_destroy_leaves_the_data_part_alone_and_no_command_shows_the_key(commands, monkeypatch, tmp_path):
    for part in ("data", "compute"):
        (tmp_path / part).mkdir()
    monkeypatch.setattr(ibm, "HERE", tmp_path)
    monkeypatch.setenv("IBMCLOUD_API_KEY", "made-up-key")
    monkeypatch.setenv("IBMCLOUD_REGION", "eu-de")
    ibm.deploy(Namespace(**NO_OPTIONS))
    ibm.destroy(Namespace())
    changes = [command[1:3] for command in commands() if command[2] in ("apply", "destroy")]
    assert changes == [["data", "apply"], ["compute", "apply"], ["compute", "destroy"]]
    assert "made-up-key" not in str(commands()) + (tmp_path / "flareless.env").read_text()
    assert (tmp_path / "flareless.env").stat().st_mode & 0o077 == 0


def test_make_passes_a_users_text_as_text():
    shown = subprocess.run(
        ["make", "-n", "deploy", "BACKEND=aws", "EMAIL=a; b"], cwd=ROOT, capture_output=True, text=True
    )
    assert "-m infra deploy 'aws' --email 'a; b'" in shown.stdout


def test_a_worker_compiles_nothing_and_imports_only_what_its_image_has(built, worker_python):
    code = """
import lambdas.aws, flareless.learn.models.lasso, flareless.learn.engines.shards, numpy, sys
from flareless.features.bank import FilterBank
for shape in [(9, 14, 14), (1, 12, 12), (1, 6, 6)]:
    FilterBank(numpy.ones((2, *shape))).features(numpy.ones((shape[0], 40, 40)))
print(*sys.modules)
"""
    environment = os.environ | {"PYTHONPATH": str(built), "NUMBA_DEBUG_CACHE": "1"}
    output = subprocess.check_output([worker_python, "-B", "-c", code], cwd=built, env=environment, text=True)
    assert output.count("data loaded") > 8
    assert "data saved" not in output
    assert not {"pandas", "sunpy", "matplotlib", "pydantic", "sklearn", "astropy"} & set(output.split())
    ours = [built / f"{name.replace('.', '/')}.py" for name in output.split() if name.startswith("flareless.")]
    source = "".join(path.read_text() for path in ours if path.exists())
    imported = set(re.findall(r"^(?:from|import) (\w+)", source, re.M)) - {*sys.stdlib_module_names, "flareless"}
    providers = metadata.packages_distributions()
    assert {"numba", "pyarrow"} < {providers[name][0] for name in imported} <= set(image.LIBRARIES)
