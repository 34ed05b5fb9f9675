import pytest

import flareless
from tests.forecasting.sun import Sun
from tests.rows import write_rows


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A simulated store of 75 days, and a model of its first 55."""
    folder = tmp_path_factory.mktemp("trained")
    write_rows(folder / "store", harps=110, widths={"hmi": 100}, absent=0.1)
    flareless.train(folder / "model.json", store=folder / "store", end="2011-02-25")
    return {"store": folder / "store", "model": folder / "model.json"}


@pytest.fixture
def sun(tmp_path):
    return Sun(tmp_path / "sun")
