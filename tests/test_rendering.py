from dataclasses import dataclass

from flareless import rendering


@dataclass(frozen=True)
class Counted(rendering.Tabular):
    source: str
    rows: int
    reasons: list
    simulated: bool


class Listed(rendering.Tabular):
    def table_rows(self):
        return [{"harpnum": number} for number in range(500)]


def test_a_result_is_one_row_of_its_single_values():
    frame = Counted("a.csv", 3, ["why"], False).to_pandas()
    assert frame.to_dict("records") == [{"source": "a.csv", "rows": 3, "simulated": False}]


def test_a_notebook_shows_text_as_text_and_marks_simulated_data():
    shown = Counted("<b>a</b>.csv", 3, [], True)._repr_html_()
    assert "&lt;b&gt;a" in shown and "<b>" not in shown and "SIMULATED" in shown
    assert "SIMULATED" not in Counted("a.csv", 3, [], False)._repr_html_()


def test_a_long_table_is_cut_in_a_notebook_and_whole_in_pandas():
    assert Listed()._repr_html_().count("<tr") < 70 and "500 rows" in Listed()._repr_html_()
    assert len(Listed().to_pandas()) == 500
