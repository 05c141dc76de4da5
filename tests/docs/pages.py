"""Reads the Markdown pages of the manual: their code blocks, links and headings."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
REFERENCE = ROOT / "docs/reference"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("sdk/*/README.md")])

_BLOCK = re.compile(r"(?:^<!-- ([^\n]*) -->\n)?^```(\w*)\n(.*?)^```$", re.S | re.M)


@dataclass
class Block:
    """A fenced code block. `note` is the HTML comment on the line before it, if there is one."""

    note: str
    language: str
    text: str

    @property
    def file_name(self):
        """The name in a first line such as `# orders.py`, or None."""
        named = re.match(r"# (\w+\.\w+)\n", self.text)
        return named and named[1]


def name(page):
    return str(page.relative_to(ROOT))


def blocks(text):
    return [Block(*parts) for parts in _BLOCK.findall(text)]


def links(page):
    """Returns the targets of the page's links and images, except those on the web."""
    prose = re.sub(r"`[^`\n]*`", "", _BLOCK.sub("", page.read_text()))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in link]


def anchors(page):
    """Returns the anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)$", _BLOCK.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
