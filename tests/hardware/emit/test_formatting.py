import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tymbal.hardware.emit.formatting import format_lines


@given(st.lists(st.lists(st.integers(0, 10**8 - 1), min_size=2, max_size=2), max_size=9), st.text("ab ;", max_size=20))
def test_format_lines_matches_str_format(rows, text):
    templates = [text, text + "{1}{0}", "{{{0}}}" + text]
    rows = np.array([*rows, *([10**power - 1, 10**power] for power in range(8))], np.int32)
    template_indices = np.arange(len(rows), dtype=np.int32) % 3
    expected = "\n".join(
        templates[template_index].format(*row)
        for template_index, row in zip(template_indices, rows.tolist(), strict=True)
    )
    assert format_lines(templates, template_indices, rows) == expected
