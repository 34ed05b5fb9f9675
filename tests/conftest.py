import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Set before any library reads them: no test may reach a real account, host or metadata service.
for name in [name for name in os.environ if name.startswith(("AWS_", "LITHOPS_", "FLARELESS_STORE", "FLARELESS_JSOC"))]:
    del os.environ[name]
_HOME = tempfile.mkdtemp(prefix="flareless-tests-")
os.environ |= {
    "HOME": _HOME,
    "TMPDIR": _HOME,
    "AWS_ACCESS_KEY_ID": "dummy-key",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    **{f"FLARELESS_{service}_URL": "http://127.0.0.1:9" for service in ("JSOC", "HEK", "NASA", "SWPC", "NGDC", "NCEI")},
}
with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    _S3_PORT = probe.getsockname()[1]
os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{_S3_PORT}"
tempfile.tempdir = None
# A shell starts background jobs with Ctrl-C ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_configure():
    from astropy.utils import data, iers

    iers.conf.auto_download = False
    data.conf.allow_internet = False


def pytest_unconfigure():
    shutil.rmtree(_HOME, ignore_errors=True)


@pytest.fixture(scope="session")
def data():
    """The folder of real observations."""
    folder = Path(os.environ.get("FLARELESS_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not (folder / "sharp").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no real data in {folder}; set FLARELESS_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def s3():
    """A client of a real S3 server on loopback."""
    import boto3

    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(_S3_PORT)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                with socket.socket() as connection:
                    if connection.connect_ex(("127.0.0.1", _S3_PORT)) == 0:
                        break
                time.sleep(0.1)
            yield boto3.client("s3")
        finally:
            server.terminate()


@pytest.fixture
def bucket(s3):
    name = f"test-{uuid.uuid4().hex}"
    s3.create_bucket(Bucket=name)
    return f"s3://{name}"


@pytest.fixture
def store(tmp_path):
    return str(tmp_path / "store")


@pytest.fixture(params=["folder", "s3"])
def any_store(request, store):
    return store if request.param == "folder" else f"{request.getfixturevalue('bucket')}/store"


@pytest.fixture(scope="session")
def real_store(data, tmp_path_factory):
    """The 2010–2014 keywords, the HEK list and the region map. Tests add only results to it."""
    import flareless

    root = str(tmp_path_factory.mktemp("real"))
    flareless.ingest("keywords", data / "keywords/sharp_cea_720s_2010-2014.tar.gz", store=root)
    flareless.ingest("flares", data / "flares/hek_2010-2019.csv", store=root)
    flareless.ingest("regions", data / "regions/all_harps_with_noaa_ars.txt", store=root)
    return root


@pytest.fixture(scope="session")
def opened():
    """Opens a page offline in a real browser, and checks that it loads whole and fits the width."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium on PATH")

    def open_page(path, width):
        page, trouble = browser.new_context(offline=True, viewport={"width": width, "height": 800}).new_page(), []
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url))
        page.on("console", lambda message: trouble.append(message.text))
        page.goto(f"file://{path}")
        assert not trouble
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield open_page
