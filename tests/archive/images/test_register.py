import os

import pytest

import flareless
from flareless.errors import FlarelessError
from flareless.store.schemas import FRAMES, RECORDS, SEGMENT_FILES
from flareless.store.storage import objects
from flareless.store.store import Store
from tests.archive.scenes import GEOMETRY, frame, segment
from tests.archive.stored import rows

CARDS = {"HARPNUM": 377, "T_REC": "2011.02.15_02:00:00_TAI", "QUALITY": 0, "OBS_VR": 10.0}
RECORD = (377, "2011-02-15T01:59:26")
ROW = "HARPNUM,T_REC,QUALITY,OBS_VR,CDELT1{}\n377,2011.02.15_02:00:00_TAI,0x00000000,10,0.03{}\n"


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def test_real_files_of_both_export_styles(data, store):
    result = flareless.ingest("images", [data / "sharp" / name for name in ("harp377", "harp2007")], store=store)
    assert (result.counts["segments"], result.set_aside) == (9, 0)
    assert rows(store, RECORDS, "harpnum", "time") == [RECORD, (2007, "2012-09-06T23:59:25")]
    assert Store.open(store).keys("images") == []


def test_real_frames_and_a_ccd_magnetogram_among_them(data, store):
    result = flareless.ingest("images", data / "aia", store=store)
    assert result.counts["frames"] + result.set_aside == len(list((data / "aia").rglob("*.fits")))
    assert [reason for reason in result.reasons if "sdo-hmi" in reason and "CCD" in reason]
    assert result.counts["frames"] >= 24


def test_damaged_files_are_set_aside_with_their_records(tmp_path, store):
    whole, name = segment(**CARDS), "377.20110215_020000_TAI.{}.fits".format
    files = {name("Br"): whole, name("Bp"): whole[: len(whole) // 2], name("Bt"): b"", name("bitmap"): bytes(9000)}
    result = flareless.ingest("images", save(tmp_path / "in", files), store=store)
    problems = dict(rows(store, SEGMENT_FILES, "segment", "problem"))
    assert (result.set_aside, problems["Br"], problems["Bt"]) == (3, None, "the file is empty")
    assert "cut short" in problems["Bp"] and "not start as FITS" in problems["bitmap"]
    save(tmp_path / "in", dict.fromkeys(list(files)[1:], whole))
    assert flareless.ingest("images", tmp_path / "in", store=store).counts["unchanged_files"] == 1
    assert flareless.status(store=store).set_aside == {}


@pytest.mark.parametrize(
    "files",
    [
        {"rec/Br.fits": segment(), "rec/keywords.csv": ROW.format("", "")},
        {"SUM4/D28/S00010/Br.fits": segment(), "query.csv": ROW.format(",Br", ",/SUM4/D28/S00010/Br.fits")},
    ],
    ids=["a row in its folder", "a row with its path"],
)
def test_a_segment_without_keywords_takes_them_from_its_row(tmp_path, store, files):
    flareless.ingest("images", save(tmp_path / "in", files), store=store)
    assert rows(store, SEGMENT_FILES, "harpnum", "time", "segment", "problem") == [(*RECORD, "Br", None)]
    assert rows(store, RECORDS, "quality", "obs_vr", "cdelt1") == [(0, 10, 0.03)]


def test_a_segment_without_keywords_or_row_names_what_is_missing(ingest, store):
    with pytest.raises(FlarelessError, match=r"HARPNUM and T_REC .* keyword row"):
        ingest("images", segment(), "Br.fits")
    assert ingest("images", segment(), "377.20110215_020000_TAI.Br.fits").counts == {"segments": 1}
    assert rows(store, RECORDS, "harpnum") == []


def test_a_frame_without_keywords_takes_them_from_its_row(tmp_path, store):
    row = {"T_REC": "2011-02-15T02:00:02Z", "T_OBS": "2011-02-15T02:00:01.3Z", "WAVELNTH": 171, "EXPTIME": 2} | GEOMETRY
    files = {"image_lev1.fits": segment(), "row.csv": f"{','.join(row)}\n{','.join(map(str, row.values()))}"}
    flareless.ingest("images", save(tmp_path / "in", files), store=store)
    assert rows(store, FRAMES, "time", "wavelength", "cd1_1", "problem") == [("2011-02-15T02:00:01", 171, 0.6, None)]


def test_a_frame_in_a_leap_second_and_one_from_quicklook(ingest, store):
    ingest("images", frame(171, "2012-06-30T23:59:60.62Z", QUALITY=1 << 30), "a.fits")
    assert rows(store, FRAMES, "time", "problem") == [("2012-06-30T23:59:59", None)]


def test_a_near_real_time_segment_is_kept_out(ingest):
    with pytest.raises(FlarelessError, match="near-real-time"):
        ingest("images", segment(**CARDS), "hmi.sharp_cea_720s_nrt.377.20110215_020000_TAI.Br.fits")


def test_files_in_a_bucket_stay_there_and_only_their_headers_are_read(s3, bucket, any_store, monkeypatch):
    content = segment(shape=(1000, 1000), **CARDS)
    s3.put_object(Bucket=bucket[5:], Key="sharps/a.Br.fits", Body=content)
    real_read, sizes = objects.read, []

    def read(uri, *span):
        found = real_read(uri, *span)
        sizes.extend([len(found)] * uri.endswith(".fits"))
        return found

    monkeypatch.setattr(objects, "read", read)
    flareless.ingest("images", f"{bucket}/sharps", store=any_store)
    assert rows(any_store, SEGMENT_FILES, "source", "copy") == [(f"{bucket}/sharps/a.Br.fits", None)]
    assert 0 < sum(sizes) < 70_000 < len(content) / 20


def test_local_files_are_copied_to_a_bucket_store(ingest, bucket, tmp_path):
    ingest("images", segment(**CARDS), "a.Br.fits", store=bucket)
    [(copy,)] = rows(bucket, SEGMENT_FILES, "copy")
    assert len(Store.open(bucket).read(copy)) == os.path.getsize(tmp_path / "a.Br.fits")


NAME = "hmi.sharp_cea_720s.377.20110215_020000_TAI.Br"


@pytest.mark.parametrize("ending", [".fits.1", "_fits", " (2).fits", ".FITS", ".fits.fz"])
def test_a_download_is_read_under_any_usual_ending(tmp_path, store, ending):
    files = {NAME + ending: segment(**CARDS), f"aia_171{ending}": frame(171, "2011-02-15T02:00:01Z"), "notes": "text"}
    files |= {"frame": frame(193, "2011-02-15T02:00:01Z"), NAME + "_err" + ending: segment(**CARDS)}
    result = flareless.ingest("images", save(tmp_path / "in", files), store=store)
    assert (result.counts["frames"], result.counts["other_files"], result.set_aside) == (2, 2, 0)
    assert rows(store, SEGMENT_FILES, "harpnum", "time", "segment") == [(*RECORD, "Br")]


@pytest.mark.parametrize(
    ("name", "cards", "cause"),
    [
        ("mdi.smarp_cea_96m.900.20100801_124800_TAI.bitmap.fits", {}, "SMARP"),
        ("900.20100801_124800_TAI.bitmap.fits", {"TARPNUM": 900}, "SMARP"),
        ("900.20100801_124800_TAI.Br.fits", {"TELESCOP": "HINODE"}, "from HINODE"),
        ("hmi.sharp_720s.900.20100801_124800_TAI.bitmap.fits", {}, "CCD"),
        ("hmi.sharp_cea_720s_nrt/900/20100801_124800_TAI/Br.fits", {}, "--nrt"),
        ("900.20100801_125400_TAI.Br.fits", {}, "12 minutes apart"),
    ],
)
def test_a_patch_of_another_series_never_becomes_a_harp(tmp_path, store, name, cards, cause):
    files = {name: segment(**cards), f"{NAME}.fits": segment(**CARDS)}
    [reason] = flareless.ingest("images", save(tmp_path / "in", files), store=store).reasons
    assert cause in reason
    assert rows(store, SEGMENT_FILES, "harpnum") == rows(store, RECORDS, "harpnum") == [(377,)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (frame(171, "2011-02-15T02:00:01Z", CTYPE1="CRLN-CEA", CUNIT1="deg", CDELT1=0.03, CDELT2=0.03), "CRLN-CEA"),
        (frame(171, "2011-02-15T02:00:01Z", BUNIT="ph / s"), "not DN or DN/s"),
        (frame(171, "2011-02-15T02:00:01Z", CUNIT1="solRad"), "CUNIT"),
        (segment(**CARDS, CDELT1=0.12), "resampled"),
        (segment(**CARDS, CTYPE1="HGLN-CEA"), "HGLN-CEA"),
        (segment(**CARDS, BUNIT="km/s"), "not gauss"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_projection_or_unit_is_set_aside(tmp_path, store, content, cause):
    files = {"odd.Bp.fits": content, f"{NAME}.fits": segment(**CARDS)}
    [reason] = flareless.ingest("images", save(tmp_path / "in", files), store=store).reasons
    assert cause in reason
    assert (
        sum(problem is None for table in (SEGMENT_FILES, FRAMES) for (problem,) in rows(store, table, "problem")) == 1
    )


def test_impossible_parameters_in_a_header_are_left_out_and_its_pixels_stay(ingest, store):
    result = ingest("images", segment(**CARDS, USFLUX=-3.0, TOTUSJH=900.0, CDELT1=0.03), f"{NAME}.fits")
    assert "USFLUX is -3" in result.reasons[0]
    assert rows(store, RECORDS, "usflux", "totusjh", "cdelt1") == [(None, None, 0.03)]
    assert rows(store, SEGMENT_FILES, "problem") == [(None,)]
