import pandas as pd
import pytest

import flareless
from flareless.archive.simulated import SimulatedSun


@pytest.fixture
def recipe(tmp_path):
    """Writes a recipe file. Banks have 16 filters unless the text has their section."""

    def write(text="", name="small"):
        banks = [f"[{family}]\ncount = 16" for family in ("hmi", "aia171", "aia193") if f"[{family}]" not in text]
        (tmp_path / f"{name}.toml").write_text("\n".join([text, *banks]))
        return tmp_path / f"{name}.toml"

    return write


@pytest.fixture
def exported(tmp_path):
    def read(store, features, **options):
        flareless.export("features", tmp_path / "features.parquet", store=store, features=features, **options)
        return pd.read_parquet(tmp_path / "features.parquet").set_index(["harpnum", "time"])

    return read


@pytest.fixture
def sun(tmp_path, store):
    """A store of 24 simulated records, whose files lie in `images`."""
    for name, content in SimulatedSun(regions=4, slots=6).files():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    for kind in ("calibration", "images"):
        flareless.ingest(kind, tmp_path / kind, store=store)
    return store
