"""Whatever they are given, the parsers return values or a clear error, and lose no row in silence."""

import contextlib
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flareless.archive.batch import Batch
from flareless.archive.ingest import aia_response, flare_tables, keywords, region_map
from flareless.errors import BadInput
from flareless.store import schemas
from flareless.sun.goes import class_flux
from flareless.tables.inputs import InputFile
from flareless.tables.sheet import read_sheet
from tests.archive.ingest import test_flare_tables, test_keywords

WORDS = [
    *("", " ", "2012-03-07 00:24", "2012.03.07_00:00:00_TAI", "07/03/2012", "0024", "99999999999", "M1.0", "X", "0"),
    *("11429", "-1", "1e400", "nan", "inf", "MISSING", "0x00000000", "1.5", "²", "٣", "=1+1", "-4712.01.01_11:59_TAI"),
]
CELLS = st.sampled_from(WORDS) | st.text(st.characters(codec="utf-8", exclude_characters=',"\r\n'), max_size=8)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | CELLS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(
                ["result", "count", "status", "keywords", "peak", "class", "name", "values", "data", "columns"]
            ),
            inner,
        )
    ),
)


def read(kind, content):
    """The number of rows kept, and the reasons for the others."""
    source, batch = InputFile("file", len(content), 0, content), Batch()
    if kind == "flares":
        listed = flare_tables.read_flares(source, day_first=True)
        return len(listed.rows), listed.reasons
    module, add = {"keywords": (keywords, keywords.add_keywords), "regions": (region_map, region_map.add_map)}.get(
        kind, (aia_response, aia_response.add_calibration)
    )
    reasons = add(read_sheet(source, module.LAYOUT, True), batch)
    return len(batch.rows(schemas.RECORDS)), reasons


@pytest.mark.parametrize(
    ("kind", "header"), [("flares", "date,peak,class,region"), ("keywords", "HARPNUM,T_REC,QUALITY,CRPIX1")]
)
@settings(max_examples=80)
@given(st.lists(st.lists(CELLS, min_size=3, max_size=5), max_size=5))
def test_each_row_is_kept_or_has_a_reason(kind, header, table):
    table = [
        [f"{at + 1}", *row] for at, row in enumerate(table) if re.search(r"\w", "".join(row[:4]).replace("MISSING", ""))
    ]
    kept, reasons = read(kind, "\n".join([f"n,{header}", *map(",".join, table)]).encode())
    assert kept + len(reasons) == len(table)


SAMPLES = [
    *(("flares", test_flare_tables.FORMS[name]) for name in ("clean.csv", "by-hand.csv", "ngdc.txt", "events.txt")),
    *(("keywords", test_keywords.FORMS[name]) for name in ("clean.csv", "printed.txt", "reply.json", "table.parquet")),
    ("regions", "HARPNUM NOAA_ARS\n1 11067\n3 11429,11430\n"),
    (
        "calibration",
        "DATE T_START T_STOP VER_NUM WAVELNTH EFF_AREA EFFA_P1 EFFA_P2 EFFA_P3\n" + "2020-01-01 " * 3 + "1 " * 6,
    ),
]


@pytest.mark.parametrize(("kind", "sample"), SAMPLES, ids=range(len(SAMPLES)))
@settings(max_examples=50)
@given(st.data())
def test_a_damaged_file_never_gives_a_traceback(kind, sample, data):
    content = bytearray(sample.encode() if isinstance(sample, str) else sample)
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(content)))
        content[at : at + data.draw(st.integers(0, 6))] = data.draw(st.binary(max_size=3) | CELLS.map(str.encode))
    with contextlib.suppress(BadInput):
        kept, reasons = read(kind, bytes(content))
        assert kept <= 2 and all(reason.startswith(("line ", "the column ")) for reason in reasons)


@settings(max_examples=200)
@given(JSON)
def test_any_json_gives_flares_or_an_error(value):
    with contextlib.suppress(BadInput):
        assert all(reason.startswith("line ") for reason in read("flares", json.dumps(value).encode())[1])


@pytest.mark.parametrize("column", range(5))
def test_a_stray_quotation_mark_hides_no_row(column):
    first, second = test_flare_tables.CLEAN.splitlines()[1:]
    cells = [*first.split(","), "note"]
    cells[column + 1] = '"' + cells[column + 1]
    _, reasons = read("flares", f"{test_flare_tables.HEADER[:-1]},notes\n{','.join(cells)}\n{second},\n".encode())
    assert "line 2" in reasons[0] and "quotation mark" in reasons[0]


@given(st.sampled_from("ABCMX"), st.integers(1, 999))
def test_a_class_is_its_flux(letter, tenths):
    assert class_flux(f"{letter}{tenths / 10}") == pytest.approx(tenths * 10.0 ** ("ABCMX".index(letter) - 9))
