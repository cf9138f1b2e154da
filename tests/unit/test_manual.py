"""The manual's links, its generated pages and its length. test_guide.py runs its examples."""

import re
import runpy

import pytest

from support import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
GENERATOR = runpy.run_path(str(ROOT / "scripts" / "update_reference.py"))


def prose_of(page):
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text())


def links_of(page):
    """Returns the file and the anchor of each link that stays within the repository."""
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
    links = (link.partition("#") for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose))
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in links]


def anchors_of(page):
    return set(map(GENERATOR["anchor"], re.findall(r"(?m)^#+ (.*)", prose_of(page))))


def test_every_link_and_anchor_resolves():
    broken = [
        f"{page.relative_to(ROOT)}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert not broken


@pytest.mark.parametrize("part", ["guide", "reference"])
def test_the_contents_list_every_page(part):
    contents = DOCS / part / "README.md"
    listed = {target for target, _ in links_of(contents)}
    assert set((DOCS / part).glob("*.md")) - listed == {contents}


def test_the_code_names_only_pages_that_exist():
    folders = ("runner", "jobs/tfjobs_worker", "scripts")
    files = (path for folder in folders for path in (ROOT / folder).rglob("*") if path.is_file())
    named = {
        name
        for path in files
        if path.suffix in ("", ".py", ".sh", ".js")
        for name in re.findall(r"\bdocs/[\w/-]+\.\w+", path.read_text())
    }
    assert named
    assert not [name for name in named if not (ROOT / name).exists()]


@pytest.mark.parametrize("page", GENERATOR["PAGES"])
def test_a_generated_page_is_up_to_date(page):
    stored = (DOCS / "reference" / page).read_text()
    assert stored == GENERATOR["current_text"](page), "run python scripts/update_reference.py"


def test_the_guide_stays_short():
    assert sum(len(page.read_text().split()) for page in (DOCS / "guide").glob("*.md")) <= 9000
