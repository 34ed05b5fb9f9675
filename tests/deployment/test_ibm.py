"""Deploy with scripts in the place of OpenTofu and Docker, and a mock of IBM's registry."""

import pytest

import flareless
from flareless.errors import FlarelessError, UsageError
from flareless.fanout.backends import ibm_registry
from tests.command import run, run_json
from tests.fanout.mocks import FakeCodeEngine

KEY = "made-up-key"


@pytest.fixture
def registry(commands, tmp_path, monkeypatch):
    with FakeCodeEngine({}) as server:
        variables = dict.fromkeys(("IBMCLOUD_IAM_API_ENDPOINT", "IBMCLOUD_CR_API_ENDPOINT"), server.url)
        variables |= {"IBMCLOUD_API_KEY": KEY, "IBMCLOUD_REGION": "us-east", "XDG_STATE_HOME": str(tmp_path)}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield server


def steps(commands):
    changes = ("apply", "destroy", "login", "push", "logout")
    found = [one for one in commands() if one["arguments"][0] in changes]
    return [f"{one['arguments'][0]} {one['folder'] if one['program'] == 'tofu' else ''}".strip() for one in found]


def test_the_image_is_pushed_before_jobs_point_at_it_and_destroy_leaves_the_data(registry, commands, tmp_path):
    deployed = run_json("deploy", "ibm")
    assert steps(commands) == ["apply data", "apply compute", "login", "push", "logout", "apply compute"]
    first, second = [one for one in commands() if (one["folder"], one["arguments"][0]) == ("compute", "apply")]
    assert ("-target=ibm_cr_namespace.images" in first["arguments"], len(second["arguments"])) == (True, 3)
    assert "still in cos://the-bucket/store" in run("destroy", "--store", deployed["store"]).stdout
    assert steps(commands)[6:] == ["destroy compute"]
    settings = tmp_path / "flareless/ibm/flareless.env"
    assert KEY not in str([one["arguments"] for one in commands()]) + settings.read_text() + str(deployed)
    assert settings.stat().st_mode & 0o077 == 0


def test_old_images_are_deleted_and_other_repositories_are_not(registry):
    current = flareless.deploy("ibm").image
    kept = {current: "sha256:1", "us.icr.io/space/other:old": "sha256:2"}
    registry.images = kept | {"us.icr.io/space/worker:old": "sha256:3"}
    flareless.deploy("ibm")
    assert registry.images == kept


def test_us_east_makes_its_namespace_where_the_image_is_pushed(registry, commands, monkeypatch):
    monkeypatch.delenv("IBMCLOUD_CR_API_ENDPOINT")
    monkeypatch.setattr(ibm_registry.Registry, "keep_only", lambda *_: None)  # It would go to the real registry.
    flareless.deploy("ibm")
    environments = [one["environment"] for one in commands() if one["arguments"][0] == "apply"][1:]
    found = {(one["IBMCLOUD_CR_API_ENDPOINT"], one["TF_VAR_registry"]) for one in environments}
    assert found == {("https://us.icr.io", "us.icr.io")}


def test_a_refused_push_names_the_quota_logs_out_and_leaves_the_jobs_alone(registry, commands, monkeypatch):
    monkeypatch.setenv("FAILING_STEP", "push")
    with pytest.raises(FlarelessError, match=r"`docker push` failed.*500 MB"):
        flareless.deploy("ibm")
    assert steps(commands)[-2:] == ["push", "logout"]


def test_mistakes_are_named_before_anything_runs(registry, commands, monkeypatch):
    with pytest.raises(FlarelessError, match="records no deployment"):
        flareless.destroy("ibm")
    with pytest.raises(UsageError, match="name the cloud"):
        flareless.destroy()
    with pytest.raises(UsageError, match="--email is for AWS"):
        flareless.deploy("ibm", email="user@example.org")
    monkeypatch.setenv("IBMCLOUD_REGION", "mars")
    with pytest.raises(UsageError, match="give one of us-south"):
        flareless.deploy("ibm")
    assert not commands()
