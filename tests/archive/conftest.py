import pytest

import flareless


@pytest.fixture
def ingest(tmp_path, store):
    """Save text or bytes as a file, and ingest it."""

    def ingest(kind, content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return flareless.ingest(kind, tmp_path / name, **{"store": store} | options)

    return ingest
