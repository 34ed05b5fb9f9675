"""The templates are linted, and the image's steps are run."""

import json
import os
import re
import subprocess
import sys
from importlib import metadata

import boto3
import cfnlint.api
import cfnlint.helpers
import hcl2
import pytest

from flareless.deployment import aws, ibm
from flareless.fanout.worker import image
from flareless.store.contents import canvases
from tests.fanout.conftest import built, worker_python  # noqa: F401
from tests.fanout.mocks import ROOT


def test_the_stack_passes_cfn_lint_in_every_commercial_region():
    regions = sorted(set(boto3.Session().get_available_regions("lambda", "aws")) & set(cfnlint.helpers.REGIONS))
    assert {"us-east-1", "eu-north-1"} < set(regions)
    assert cfnlint.api.lint(aws.TEMPLATE.read_text(), regions=regions) == []


def test_the_stack_lets_lambda_pull_its_image_and_workers_write_what_they_make():
    resources = cfnlint.decode.cfn_yaml.loads(aws.TEMPLATE.read_text())["Resources"]
    (pull,) = resources["Repository"]["Properties"]["RepositoryPolicyText"]["Statement"]
    assert pull["Principal"] == {"Service": "lambda.amazonaws.com"}
    statements = resources["WorkerRole"]["Properties"]["Policies"][0]["PolicyDocument"]["Statement"]
    (writes,) = [one["Resource"] for one in statements if one["Action"] == "s3:PutObject"]
    folders = set(re.findall(r"Region}/\*?([\w/]+)/\*", json.dumps(writes)))
    assert folders == {"features", canvases.FOLDER, "mail", "scratch", "aws/lambda"}


@pytest.mark.parametrize("part", ["data", "compute"])
def test_the_ibm_templates_parse_and_declare_what_they_use(part):
    text = (ibm.TEMPLATES / part / "main.tf").read_text()
    assert hcl2.loads(text)["resource"]
    declared = {".".join(names) for names in re.findall(r'^(?:resource|data) "(\w+)" "(\w+)"', text, re.M)}
    assert set(re.findall(r"\bibm_\w+\.\w+", text)) <= declared
    assert set(re.findall(r"\bvar\.(\w+)", text)) == set(re.findall(r'^variable "(\w+)"', text, re.M))


def test_make_passes_a_users_text_as_text():
    shown = subprocess.run(
        ["make", "-n", "deploy", "BACKEND=aws", "EMAIL=a; b"], cwd=ROOT, capture_output=True, text=True
    )
    assert "flareless deploy 'aws' --email 'a; b'" in shown.stdout


def test_a_worker_compiles_nothing_and_imports_only_what_its_image_has(built, worker_python):  # noqa: F811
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
