"""A user's function of the pixels."""

import collections
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from astropy.io import fits

import flareless
from flareless import FlarelessError
from flareless.featurizing.own import calling, notebook
from flareless.featurizing.own.code import Code
from flareless.featurizing.request import _items
from flareless.store.contents import feature_rows, recipes
from flareless.store.store import Store
from tests.command import run

EXAMPLE = Path(__file__).parents[2] / "examples" / "pil.py"


def write(path, text):
    path.write_text(textwrap.dedent(text))
    return path


def stored(store, name):
    """A family's values by HARP, in time order, and its reasons."""
    opened = Store.open(store)
    recipe = recipes.pick(recipes.stored(opened), name)
    rows = feature_rows.index(opened)[recipe.hash]
    values = pd.DataFrame(feature_rows.values(opened, rows, recipe.width), index=rows["harpnum"].to_numpy())
    return values, pd.Series(rows["reason"].to_pylist(), values.index)


@pytest.mark.parametrize("shape", ["circle", "line at 30°"])
def test_the_example_measures_an_inversion_line_of_known_length(shape):
    y, x = np.indices((201, 201)) - 100.3
    if shape == "circle":
        br, pixels = 200 * (np.hypot(x, y) - 60), 2 * np.pi * 60
    else:
        br, pixels = 200 * (y * np.cos(np.pi / 6) - x * np.sin(np.pi / 6)), 200 / np.cos(np.pi / 6)
    record = SimpleNamespace(br=br, bitmap=np.full(br.shape, 34), keywords={"CDELT1": 0.03, "RSUN_REF": 6.96e8})
    pil = runpy.run_path(EXAMPLE)["pil"]
    assert pil(record) == pytest.approx({"length": 0.36442 * pixels, "gradient": 200 * pixels}, rel=0.01)
    record.br = br / 10
    assert pil(record) == {"length": 0, "gradient": 0}


def test_it_runs_once_a_record_resumes_and_is_computed_again_when_edited(sun, tmp_path, exported):
    write(tmp_path / "helper.py", "FACTOR = 1")
    file = write(
        tmp_path / "my flux.py",
        f"""
        import numpy as np
        from helper import FACTOR

        def flux(record):
            with open("{tmp_path}/calls", "a") as calls:
                print(record.harpnum, record.time, file=calls)
            total = FACTOR * np.abs(record.br).sum()
            record.br[:] = 0
            return {{"Total": total, "bright": record.aia(171).max(), "usflux": record.keywords["USFLUX"]}}
        """,
    )
    for unused in tmp_path.glob("images/*.magnetogram.fits"):
        unused.unlink()
    first = flareless.featurize(store=sun, features=f"{file}:flux+computed", end="2013-01-03")
    rest = flareless.featurize(store=sun, features="flux")  # Without its file.
    assert (first.done + rest.done, rest.reused, rest.reasons) == (24, first.done, {})
    assert collections.Counter(collections.Counter((tmp_path / "calls").read_text().splitlines()).values()) == {1: 24}
    table = exported(sun, "flux+computed+physical")
    totals = [np.abs(fits.getdata(path).astype(float)).sum() for path in sorted(tmp_path.glob("images/*.Br.fits"))]
    assert table["flux_total"].sort_index().tolist() == pytest.approx(totals)
    assert (
        table["flux_usflux"].tolist() == pytest.approx(table["usflux"].tolist()) and (table["flux_bright"] > 40).all()
    )
    shared = table.dropna(subset="computed_usflux")
    assert shared["computed_usflux"].tolist() == pytest.approx(shared["usflux"].tolist(), rel=0.01) and len(shared)

    write(tmp_path / "helper.py", "FACTOR = 2")
    assert flareless.featurize(store=sun, features=file, harp=1).done == 6
    assert stored(sun, "flux")[0][0].tolist() == pytest.approx([2 * total for total in totals[:6]])


def test_a_record_on_which_it_fails_is_set_aside_with_the_users_line(sun, tmp_path):
    file = write(
        tmp_path / "odd.py",
        """
        import os, time

        def odd(record):
            fault = record.harpnum == 3 and record.time.day * 2 + record.time.hour // 12
            if fault == 3:
                return 1 / 0
            while fault == 4:
                try:
                    time.sleep(9)
                except Exception:
                    pass
            if fault == 5:
                os._exit(1)
            return {6: [1, 2, 3], 7: None}.get(fault, [record.harpnum, 0])
        """,
    )
    result = flareless.featurize(store=sun, features=[file, "computed"], timeout=0.5, records_per_task=2)
    assert [family["rows"] for family in result.families.values()] == [24, 19]
    values, reasons = stored(sun, "odd")
    assert (values.dropna()[0] == values.dropna().index).all()
    causes = [
        "odd.py line 7, `return 1 / 0`: ZeroDivisionError",
        "odd.py line 10, `time.sleep(9)`: still running after 0.5 s",
        "workers crash on this record",
        "it returned an array of shape (3,), and for other records an array of shape (2,)",
        "it returned None",
    ]
    assert [cause in reason for cause, reason in zip(causes, reasons.dropna(), strict=False)] == [True] * 5


def test_one_that_fails_everywhere_stops_after_a_few_records(sun, tmp_path):
    text = f"def bad(record):\n    open('{tmp_path}/calls', 'a').write('.')\n    return record.bz"
    failed = run("featurize", "--store", sun, "--features", write(tmp_path / "bad.py", text), status=1)
    assert "bad.py line 3, `return record.bz`: AttributeError" in failed.stderr
    assert len((tmp_path / "calls").read_text()) == 12 and not recipes.stored(Store.open(sun))


def test_a_function_of_a_notebook_takes_along_what_it_refers_to():
    def make(limit):
        def strong(pixels):
            return np.abs(pixels) > limit

        def share(record):
            return strong(record.br).mean()

        return notebook.code_of(share)

    code = make(np.float32(100))
    assert code.imported()(SimpleNamespace(br=np.array([-200, 0, 50, 101]))) == 0.5
    assert code.digest == make(np.float32(100)).digest != make(np.float32(150)).digest


def test_two_functions_keep_their_own_helpers_of_one_name(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", sys.path[:])
    codes = []
    for value in "12":
        (tmp_path / value).mkdir()
        write(tmp_path / value / "beside.py", f"VALUE = {value}")
        file = write(tmp_path / value / "f.py", "def f(record):\n    import beside\n    return beside.VALUE")
        codes.append(Code.read(file, None))
    functions = [code.imported() for code in codes]
    for which in (0, 1, 0):
        codes[which].put_first()
        assert functions[which](None) == which + 1


def test_only_the_modules_that_it_needs_are_asked_of_the_workers(tmp_path):
    write(tmp_path / "near.py", "import numba\ndef helper():\n    import skimage.measure")
    np.save(tmp_path / "weights.npy", [1])
    text = """
        import os, near, numpy as np
        try:
            import cupy
        except ImportError:
            pass
        def plot():
            import matplotlib
        def mine(record):
            from scipy import ndimage
            return near.helper(np.load("weights.npy"), record.map("br"))
        if __name__ == "__main__":
            import pandas
        """
    code = Code.read(write(tmp_path / "mine.py", text), "mine")
    assert code.modules() == ["numba", "numpy", "scipy", "skimage.measure", "sunpy.map"]
    assert sorted(code.files) == ["mine.py", "near.py", "weights.npy"]


@pytest.mark.parametrize(
    ("text", "function", "cause"),
    [
        ("def a(r): pass\ndef b(r): pass", "", "one of its functions: a, b"),
        ("def a(r): pass", ":c", "one of its functions: a"),
        ("def a(r):\npass", ":a", "f.py line 2 is not valid Python"),
        ("def hmi(r): pass", "", "hmi is in use"),
        ("def usflux(r): pass", "", "usflux is in use"),
    ],
)
def test_a_function_that_cannot_be_a_family_is_refused(sun, tmp_path, text, function, cause):
    with pytest.raises(FlarelessError, match=cause):
        flareless.featurize(store=sun, features=f"{write(tmp_path / 'f.py', text)}{function}")


def test_names_and_files_are_told_apart(tmp_path):
    spaced = write(tmp_path / "a+b c.py", "")
    assert list(_items(f"hmi, {spaced}:f+x.py,computed")) == ["hmi", f"{spaced}:f", "x.py", "computed"]


@pytest.mark.parametrize(
    ("returned", "numbers"),
    [
        (True, {"": 1}),
        (3 * u.km, {"": 3}),
        (np.ma.masked, {"": np.nan}),
        ((1, -np.inf), {"": [1, np.nan]}),
        (pd.Series({"A b": 1, 2: 3}), {"a_b": 1, "2": 3}),
        (collections.namedtuple("Pair", "x y")(1, [2, 3]), {"x": 1, "y": [2, 3]}),
    ],
)
def test_what_a_function_may_return(returned, numbers):
    np.testing.assert_equal(calling.numbers_of(returned), numbers)


@pytest.mark.parametrize("returned", ["5", 1j, [], {}, [[1], [2, 3]], {"a": None}, {"A": 1, "a": 2}, 1e39])
def test_what_it_may_not(returned):
    with pytest.raises(calling.Failed):
        calling.numbers_of(returned)


def test_a_stored_function_takes_the_mask_that_it_is_given(sun, tmp_path):
    file = write(tmp_path / "area.py", "def area(record): return record.mask.sum()")
    flareless.featurize(store=sun, features=f"{file}:area", mask="bitmap", end="2013-01-02")
    assert list(flareless.featurize(store=sun, features="area", end="2013-01-02").families) == ["area@paper-bitmap"]
    again = flareless.featurize(store=sun, features="area", recipe="paper", end="2013-01-02")
    assert list(again.families) == ["area@paper"] and not again.reused
    whole, confident = (stored(sun, name)[0].sum().sum() for name in ("area@paper-bitmap", "area@paper"))
    assert whole > confident > 0
    assert list(flareless.featurize(store=sun, features="area", mask="bitmap", end="2013-01-02").families) == [
        "area@paper-bitmap"
    ]
    with pytest.raises(FlarelessError, match="--mask cannot change"):
        flareless.featurize(store=sun, features="area@paper", mask="bitmap")


def test_compiling_the_decoders_is_not_charged_to_the_function(sun, tmp_path):
    file = write(
        tmp_path / "ready.py",
        """
        import sys

        def ready(record):
            return float({"flareless.fits.rice", "flareless.fits.scaling"} <= set(sys.modules))
        """,
    )
    command = ["featurize", "--features", f"{file}:ready", "--end", "2013-01-02", "--store", str(sun)]
    subprocess.run([sys.executable, "-m", "flareless", *command], check=True)
    assert stored(sun, "ready")[0][0].unique().tolist() == [1]
