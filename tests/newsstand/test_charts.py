import math
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from newsstand.charts import Bar, Line, render_bar_chart, render_line_chart

MARKUP = '</text><b title="x">&'


def find_elements(chart, name):
    return ElementTree.fromstring(chart).findall(f".//{{*}}{name}")


def test_labels_are_escaped():
    for chart in (
        render_bar_chart(MARKUP, [Bar(MARKUP, 1)]),
        render_line_chart(MARKUP, [MARKUP], [Line(MARKUP, [1]), Line("other", [2])]),
    ):
        assert not find_elements(chart, "b")
        assert MARKUP in [text.text for text in find_elements(chart, "text")]
        assert ElementTree.fromstring(chart).get("aria-label") == MARKUP


def test_bars_extend_in_both_directions_from_baseline():
    chart = render_bar_chart("Lift", [Bar("up", 3), Bar("down", -1)])
    bars = [
        (bar.get("x"), bar.get("width")) for bar in find_elements(chart, "rect") if bar.get("fill")
    ]
    assert bars == [("25.00%", "75.00%"), ("0.00%", "25.00%")]


@pytest.mark.parametrize("missing_value", [None, math.nan])
def test_missing_value_splits_line_and_band(missing_value):
    line = Line("CTR", [1, 2, missing_value, 4], [(0, 2), (1, 3), None, (3, 5)])
    chart = render_line_chart("CTR", "abcd", [line])
    assert [len(element.get("points").split()) for element in find_elements(chart, "polyline")] == [
        2,
        1,
    ]
    assert [len(element.get("points").split()) for element in find_elements(chart, "polygon")] == [
        4,
        2,
    ]


@given(st.lists(st.floats(-1e9, 1e9).map(lambda value: round(value, 9)), max_size=8))
def test_every_point_is_within_svg_height(values):
    chart = render_line_chart("Any", [""] * len(values), [Line("any", values)], baseline=None)
    height = float(ElementTree.fromstring(chart).get("height"))
    heights = [float(point.get("cy")) for point in find_elements(chart, "circle")]
    assert len(heights) == len(values)
    assert all(0 <= y <= height for y in heights)
