import re

from harness.model.records import CellFailure
from harness.report.excerpts import failure_excerpt
from harness.report.html.text import folded_traceback

LIBRARY = "File /venv/site-packages/pandas/frame.py:1, in get()\n" + "   1 inside\n" * 30 + "\n"
TRACEBACK = f"{LIBRARY}Cell In[2], line 1\n----> 1 mine()\n\n{LIBRARY * 2}KeyError: 'price'"


def test_terminal_keeps_the_notebooks_frames_of_a_long_traceback():
    excerpt = failure_excerpt(CellFailure(2, "mine()", traceback=TRACEBACK), 30)
    assert ("mine()" in excerpt, "KeyError" in excerpt, "inside" in excerpt) == (True, True, False)


def test_page_folds_the_frames_of_libraries_and_loses_none():
    html = str(folded_traceback(TRACEBACK))
    shown = re.sub("(?s)<details.*?</details>", "", html)
    assert ("mine()" in shown, "KeyError" in shown, "inside" in shown) == (True, True, False)
    assert html.count("inside") == 90
