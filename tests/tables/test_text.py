"""Delimited text and JSON: each cell lands in its own column, and each fault names its own line."""

import pytest

from flareless.errors import BadInput
from flareless.tables.headings import Layout
from flareless.tables.sheet import parse_sheet

LAYOUT = Layout.of(("harpnum", "time"), ("x", "y", "quality"), numeric=("x", "y"))


def read(text):
    sheet = parse_sheet(text.encode(), LAYOUT)
    return {name: sheet.text(name).to_pylist() for name in sheet.cells if name != "time"}, sheet.reasons()


@pytest.mark.parametrize(
    "text",
    [
        "harp,time,x,y\n1,2012-03-01 10:00,5,\n2,2012-03-01 10:12,6,\n",
        "harp,time,x,y\n1,2012-03-01 10:00,5,,\n2,2012-03-01 10:12,6,,\n",
        "harp,time,x,y\n17,1,2012-03-01 10:00,5,\n40,2,2012-03-01 10:12,6,\n",
        "harp             time  x  y\n---- -------------\n   1 2012-03-01 10:00  5\n   2 2012-03-01 10:12  6\n",
        "Each HARP by time\n1 table of 2\nharp;time;x;y\r1;2012-03-01 10:00;5;\r\n;;;\n2;2012-03-01 10:12;6;",
    ],
    ids=["plain", "a separator at the end", "an unnamed index", "aligned", "a title and mixed line ends"],
)
def test_no_column_shifts(text):
    assert read(text) == ({"harpnum": ["1", "2"], "x": ["5", "6"], "y": ["", ""]}, [])


def test_a_blank_among_spaces_is_placed_by_its_position_or_not_at_all():
    aligned = "harp             time    x    y\n   1 2012-03-01 10:00       7.5\n"
    assert read(aligned) == ({"harpnum": ["1"], "x": [""], "y": ["7.5"]}, [])
    assert read("harp time x y\n1 2012-03-01T10:00 7.5\n")[1] == ["line 2: 3 cells where the header has 4"]


def test_a_note_of_several_lines_moves_no_line_number():
    text = 'harp,time,note\n1,2012-03-01 10:00,"one\ntwo\nthree"\n2\n'
    assert read(text) == ({"harpnum": ["1"]}, ["line 5: 1 cells where the header has 3"])


def test_files_joined_with_their_columns_in_two_orders_are_refused():
    with pytest.raises(BadInput, match="line 3 is another header"):
        read("harp,time,x,y\n1,2012-03-01 10:00,5,6\nharp,time,y,x\n2,2012-03-01 10:00,6,5\n")


def test_a_column_that_looks_like_quality_is_not_passed_over():
    with pytest.raises(BadInput, match="--column 'quality=hmiQual'"):
        read("harp,time,hmiQual\n1,2012-03-01 10:00,65536\n")


@pytest.mark.parametrize("text", ['{"error": "too many requests", "data": []}', '{"status": 4}', "[[1, 2], [3, 4]]"])
def test_json_that_names_no_column_is_not_an_empty_table(text):
    with pytest.raises(BadInput, match="no header names"):
        read(text)
