"""The manual stays short, and its links lead somewhere. These tests need no server."""

import re

import pytest

from pages import PAGES, REFERENCE, ROOT, anchors, links, name

MAX_WORDS = 25_000
# The files and folders outside the manual in which comments and messages name its pages.
SOURCES = "Dockerfile docker-compose.yml benches config dev examples sdk src tests ui/src"


def test_the_manual_outside_the_reference_stays_within_its_word_limit():
    counted = [page for page in PAGES if not {REFERENCE, ROOT / "sdk"} & set(page.parents)]
    words = {name(page): len(page.read_text().split()) for page in counted}
    assert sum(words.values()) <= MAX_WORDS, words


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    def is_dead(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    assert [link for link in links(page) if is_dead(link)] == []


def test_the_readme_or_the_index_of_the_reference_links_to_every_page():
    indexes = [ROOT / "README.md", REFERENCE / "README.md"]
    linked = {
        (it.parent / link.partition("#")[0]).resolve() for it in indexes for link in links(it)
    }
    assert [name(page) for page in PAGES if page not in linked | set(indexes)] == []


def test_every_page_that_the_source_names_exists():
    tops = [ROOT / source for source in SOURCES.split()]
    files = [file for top in tops for file in [top, *top.rglob("*")] if file.is_file()]
    missing = [
        (name(file), page)
        for file in files
        if not {"target", "__pycache__"} & set(file.relative_to(ROOT).parts)
        for page in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text(errors="ignore"))
        if not (ROOT / page).exists()
    ]
    assert missing == []
