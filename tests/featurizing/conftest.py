import pandas as pd
import pytest

import flareless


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
