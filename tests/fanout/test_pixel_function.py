"""A user's function on the mock Lambda, whose image was built without it."""

import pytest

import flareless
from flareless.errors import FlarelessError
from tests.fanout.conftest import RECORDS, rows_of, upload


def test_it_runs_with_no_new_deploy_and_a_missing_module_is_named_before_any_call(aws, sun, bucket, tmp_path):
    root, file = upload(sun, bucket), tmp_path / "mine.py"
    file.write_text("def mine(record):\n    from sklearn import svm\n    return 1")
    with pytest.raises(FlarelessError, match=r"mine\.py.*sklearn"):
        flareless.featurize(store=root, features=file, backend="aws", budget=1)
    assert not aws.payloads

    file.write_text("from scipy import ndimage\ndef mine(r):\n    return r.harpnum, ndimage.maximum(r.aia(171))")
    result = flareless.featurize(store=root, features=[file, "computed"], backend="aws", budget=1)
    assert (result.done, result.reasons) == (RECORDS, {}) and 0 < result.cost_usd < 0.01
    assert all(values[0] == harpnum and values[1] > 40 for (harpnum, _), values in rows_of(root)["mine"].items())
