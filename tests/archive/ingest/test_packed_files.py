import bz2
import gzip
import io
import os
import sys
import tarfile
import zipfile

import openpyxl
import pytest

import flareless
from flareless.errors import FlarelessError
from flareless.store.schemas import FLARES, SEGMENT_FILES
from flareless.tables import inputs
from tests.archive.ingest.test_flare_tables import CLEAN, FORMS
from tests.archive.scenes import segment
from tests.archive.stored import rows


def tarred(members, mode="w:gz"):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode=mode) as tar:
        for name, body in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(body)
            tar.addfile(info, io.BytesIO(body))
    return content.getvalue()


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, body in members.items():
            archive.writestr(name, body)
    return content.getvalue()


PACKED = {
    "a.tar": tarred({"x/list.csv": CLEAN.encode()}, "w"),
    "a.tar.xz": tarred({"list.csv": CLEAN.encode()}, "w:xz"),
    "a.TGZ": tarred({"list.csv.gz": gzip.compress(CLEAN.encode()), "._list.csv": b"\0"}),
    "a.csv.bz2": bz2.compress(CLEAN.encode()),
    "a.zip": zipped({"book.xlsx": FORMS["two-sheets.xlsx"], "__MACOSX/x": "\0"}),
}


@pytest.mark.parametrize("name", PACKED)
def test_archives_are_unpacked(ingest, store, name):
    assert (ingest("flares", PACKED[name], name).set_aside, len(rows(store, FLARES, "peak"))) == (0, 2)


@pytest.mark.parametrize("name", [*PACKED, "a.csv.gz", "a.xlsx"])
def test_a_cut_archive_is_set_aside_and_the_other_files_are_read(tmp_path, store, name):
    whole = (PACKED | {"a.csv.gz": gzip.compress(CLEAN.encode()), "a.xlsx": FORMS["typed.xlsx"]})[name]
    (tmp_path / name).write_bytes(whole[: 600 if name == "a.tar" else len(whole) // 2])
    (tmp_path / "good.csv").write_text(CLEAN)
    result = flareless.ingest("flares", tmp_path, store=store)
    assert (result.counts["flares"], result.set_aside) == (2, 1)
    assert f"{name}: the file cannot be unpacked" in result.reasons[0]


@pytest.mark.parametrize(("name", "pack"), [("a.tar.gz", tarred), ("a.zip", zipped)])
def test_a_member_cannot_write_outside_the_store(ingest, tmp_path, store, name, pack):
    file = "1.20120307_000000_TAI.{}.fits"
    members = {f"../../{file.format('Br')}": segment(), f"{tmp_path}/{file.format('Bp')}": segment(seed=1)}
    assert ingest("images", pack(members), name).counts["segments"] == 2
    assert sorted(os.listdir(tmp_path)) == [name, "store"] and not list(tmp_path.parent.glob("*.fits"))
    assert all(copy.startswith("images/") and ".." not in copy for (copy,) in rows(store, SEGMENT_FILES, "copy"))


def test_limits_on_nesting_and_size(ingest, monkeypatch):
    nested = CLEAN.encode()
    for _ in range(4):
        nested = gzip.compress(nested)
    with pytest.raises(FlarelessError, match="nested more than 3"):
        ingest("flares", nested, "a.csv.gz.gz.gz.gz")
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(content := io.BytesIO())
    with pytest.raises(FlarelessError, match="spans more than"):
        ingest("flares", content.getvalue(), "a.xlsx")
    monkeypatch.setattr(inputs, "MAX_UNPACKED_BYTES", 1 << 20)
    with pytest.raises(FlarelessError, match="larger than 1,048,576"):
        ingest("flares", gzip.compress(bytes(1 << 22)), "a.csv.gz")


def test_excel_without_its_extra_says_what_to_install(ingest, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(FlarelessError, match="pip install 'openpyxl"):
        ingest("flares", FORMS["typed.xlsx"], "a.xlsx")


def test_a_path_that_is_not_there(tmp_path, store):
    with pytest.raises(FlarelessError, match="no such file"):
        flareless.ingest("flares", tmp_path / "none.csv", store=store)
    assert not os.path.exists(store)
