"""The manual's pages, parsed into examples, links and anchors."""

import re
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [
    str(path.relative_to(ROOT))
    for pattern in ("README.md", "docs/*.md", "config/*.md")
    for path in sorted(ROOT.glob(pattern))
]
SHELLS = ("sh", "bash", "console")


@cache
def _parse_tokens(page):
    return MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text())


def _list_inline_tokens(page):
    return [child for token in _parse_tokens(page) for child in token.children or ()]


def list_examples(page):
    """Yield each example of `page` in order, as (language, text). A shell block gives one for each command."""
    for block in (token for token in _parse_tokens(page) if token.type == "fence"):
        language = block.info.strip()
        if language not in SHELLS:
            yield language, block.content
            continue
        for line in block.content.replace("\\\n", " ").splitlines():
            command = line.strip().removeprefix("$ ")
            # A console block also shows what its commands print.
            if command and not command.startswith("#") and (language != "console" or line.startswith("$ ")):
                yield "sh", command


def list_inline_code(page):
    """List the code spans inside sentences and tables."""
    return [child.content for child in _list_inline_tokens(page) if child.type == "code_inline"]


def list_links(page):
    return [child.attrs[key] for child in _list_inline_tokens(page) for key in ("href", "src") if key in child.attrs]


def list_anchors(page):
    """List the anchors that GitHub gives to the page's headings."""
    tokens = _parse_tokens(page)
    headings = (tokens[index + 1] for index, token in enumerate(tokens) if token.type == "heading_open")
    titles = ("".join(child.content for child in heading.children) for heading in headings)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}
