import subprocess
import sys

import pytest

from nbsql.errors import SourceError
from nbsql.io.readers.columns import Columns, choose_columns


@pytest.mark.parametrize(
    ("names", "options", "expected"),
    [
        ([" ID", "Label ", "TEXT", "weight"], {}, Columns(id=0, label=1, text=[2])),
        (["id", "label", "text"], {"id": False}, Columns(label=1, text=[2])),
        (["id", "label", "text"], {"id": "id"}, Columns(id=0, ids_named=True, label=1, text=[2])),
        (["Text", "text", "label"], {}, Columns(label=2, text=[1])),
        (["a", "b", "c"], {"text": [3, "1"], "label": "B", "keep": "a"}, Columns(label=1, text=[2, 0], keep=[0])),
        (["2", "1"], {"text": "1", "label": 1}, Columns(label=0, text=[1])),
        (["label", "words", "w"], {"terms": "words", "weight": "w"}, Columns(label=0, terms=1, weight=2)),
    ],
)
def test_columns_are_found(names, options, expected):
    assert choose_columns(names, labelled=True, **options) == expected


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["body", "team"], {}, "no column 'text'. Columns found: 'body', 'team'"),
        (["text", "label"], {"id": 0}, "no column 0"),
        (["text", "label"], {"text": 3}, "no column 3"),
        (["text", "label", "text"], {}, "Columns 1 and 3"),
        (["text", "label"], {"label": "text"}, "both the text and the label"),
    ],
)
def test_a_wrong_choice_is_explained(names, options, message):
    with pytest.raises(SourceError, match=message):
        choose_columns(names, labelled=True, **options)


def test_importing_loads_no_heavy_library():
    heavy = {"pyarrow", "pandas", "polars", "numpy", "chardet", "python_calamine", "xlsxwriter"}
    script = f"import sys, nbsql.io.readers, nbsql.io.writers; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
