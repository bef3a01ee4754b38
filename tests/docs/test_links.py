"""The manual's links and anchors resolve, and the README links to every page."""

import os

import pytest

from tests.docs.pages import PAGES, ROOT, list_anchors, list_links


def list_link_targets(page):
    """Yield each link of `page` inside the project, as a path from its root and an anchor."""
    for link in list_links(page):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield os.path.relpath((ROOT / page).parent / path, ROOT) if path else page, anchor


@pytest.mark.parametrize("page", PAGES)
def test_links_and_anchors_resolve(page):
    assert not [path for path, _ in list_link_targets(page) if not (ROOT / path).exists()]
    assert not [
        f"{path}#{anchor}" for path, anchor in list_link_targets(page) if anchor and anchor not in list_anchors(path)
    ]


def test_readme_links_to_every_page():
    assert not set(PAGES) - {"README.md", *(path for path, _ in list_link_targets("README.md"))}
