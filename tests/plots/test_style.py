"""Which existing files `save_figure` replaces."""

import zipfile
from pathlib import Path

import pytest

from tymbal.core.errors import InputError
from tymbal.plots.style import new_figure, save_figure

SUFFIXES = [".pdf", ".png", ".svg"]


def create_figure(origin):
    return new_figure(origin=origin, panel_size=(2, 1))[0]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_save_figure_replaces_released_and_current_figures(tmp_path, suffix):
    with zipfile.ZipFile(Path(__file__).parents[1] / "stored/figures-1.zip") as archive:
        path = Path(archive.extract(f"figure{suffix}", tmp_path))
    distinct_contents = {path.read_bytes()}
    for origin in ("\N{GREEK SMALL LETTER ETA} < 3", "second"):
        save_figure(create_figure(origin), path)
        distinct_contents.add(path.read_bytes())
    assert len(distinct_contents) == 3


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("writer", ["text editor", "matplotlib"])
def test_save_figure_writes_nothing_if_one_path_is_a_foreign_file(tmp_path, suffix, writer):
    path = tmp_path / f"thesis{suffix}"
    if writer == "matplotlib":
        create_figure("a user's plot in the same style").savefig(path)
    else:
        path.write_text("notes")
    content = path.read_bytes()
    with pytest.raises(InputError, match=r"thesis\..*: is not a figure that tymbal wrote"):
        save_figure(create_figure("new"), tmp_path / "new.png", path)
    assert path.read_bytes() == content
    assert list(tmp_path.iterdir()) == [path]
