"""Widgets are made by ipywidgets itself, and saved as it saves them, without their defaults."""

import datetime

import ipywidgets as w
import pytest
from ipywidgets.embed import dependency_state

from harness.report.html.outputs.widgets import STATE_TYPE, VIEW_TYPE
from tests.report.html.stored_runs import (
    PNG,
    PNG_BYTES,
    cell,
    cell_html,
    page_of,
    printed,
    shown,
    text_of,
)


def drawn(folder, widget, change=lambda state: None):
    state = dependency_state(widget, drop_defaults=True)
    change(state[widget.model_id])
    view = shown({VIEW_TYPE: {"model_id": widget.model_id}, "text/plain": "at first"})
    page = page_of(folder, cell("", view), metadata={"widgets": {STATE_TYPE: {"state": state}}})
    return cell_html(page, 1).partition("</pre>")[2]


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: w.IntProgress(7, max=7, description="<b>"), "<b> 7 of 7"),
        (lambda: w.IntSlider(), "0"),
        (lambda: w.FloatRangeSlider(value=(0.5, 2)), "0.5 to 2"),
        (lambda: w.FloatLogSlider(100), "100"),
        (lambda: w.SelectionSlider(options="abc", value="c"), "c"),
        (lambda: w.Dropdown(options=["a", "<b>"], value="<b>"), "<b>"),
        (lambda: w.RadioButtons(options="ab"), "a b"),
        (lambda: w.Textarea("<p>"), "<p>"),
        (lambda: w.Password("hunter2"), "•••"),
        (lambda: w.DatePicker(value=datetime.date(2026, 1, 5)), "2026-01-05"),
        (lambda: w.Button(description="Go"), "Go"),
        (lambda: w.HTML("<b onclick='x'>bold</b> $a$"), "bold $a$"),
        (lambda: w.Label("$a_1$"), "a 1"),
        (lambda: w.Tab([w.Label("x"), w.Label("y")], titles=("One", "")), "One x Part 2 y"),
        (lambda: w.VBox([w.Label("seen"), w.Label("not", layout={"display": "none"})]), "seen"),
        (lambda: w.Output(outputs=(printed("text"), shown({"text/html": "<table><td>7"}))), "text 7"),
        (lambda: w.Output(), "This widget ended empty, or hidden."),
    ],
)
def test_a_widget_shows_its_final_state(tmp_path, make, expected):
    assert text_of(drawn(tmp_path, make())) == expected


def test_an_image_comes_from_its_buffer_and_a_layout_cannot_leave_its_box(tmp_path):
    html = drawn(
        tmp_path, w.Image(value=PNG_BYTES, layout={"width": "9px;position:fixed", "max_width": "5em"})
    )
    assert PNG in html and 'style="max-width:5em"' in html


def test_a_box_that_holds_itself_ends(tmp_path):
    box = w.HBox()
    html = drawn(
        tmp_path, box, lambda model: model["state"].update(children=[f"IPY_MODEL_{box.model_id}"] * 2)
    )
    assert "nested too deeply" in html


def test_a_widget_of_another_package_names_it(tmp_path):
    html = drawn(tmp_path, w.HBox(), lambda model: model.update(model_module="bqplot"))
    assert text_of(html).startswith("at first This widget is drawn by bqplot")


def test_closed_widgets_leave_one_note_and_not_their_first_state(tmp_path):
    closed = [shown({VIEW_TYPE: {"model_id": str(number)}, "text/plain": "0%"}) for number in range(3)]
    page = page_of(tmp_path, cell("", *closed), metadata={"widgets": {STATE_TYPE: {"state": {"other": {}}}}})
    assert text_of(cell_html(page, 1)).endswith("250ms This widget was closed.")
