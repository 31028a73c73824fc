"""The manual's links lead somewhere, and it agrees with --help on the flags."""

import re

from harness import PROJECT
from test_help import COMMANDS, flags_in, help_of

PAGES = [PROJECT / name for name in ("README.md", "CHANGELOG.md", "recipes/README.md")]
PAGES += PROJECT.glob("docs/**/*.md")


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links_in(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


def test_links_lead_somewhere():
    broken = [
        (page.name, target.name, anchor)
        for page in PAGES
        for target, anchor in links_in(page)
        if not target.exists() or (anchor and anchor not in anchors_in(target))
    ]
    assert not broken


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert not set(others) - {target for target, _ in links_in(readme)}


def test_every_flag_is_described():
    text = "".join(page.read_text() for page in PAGES)
    for command in COMMANDS:
        for letter, flag in re.findall(r"^ +(?:(-\w), )?(--[\w-]+)", help_of(command), re.M):
            assert re.search(rf"[`\[ ]({flag}|{letter or flag})(?![\w-])", text), (command, flag)


def test_examples_use_only_flags_that_exist():
    pattern = rf"\bcukiln ({'|'.join(COMMANDS)})\b(.*?)(?: -- |[`#|)]|&&|$)"
    for file in [*PAGES, *PROJECT.glob("recipes/**/*.y*ml")]:
        for command, arguments in re.findall(pattern, file.read_text().replace("\\\n", ""), re.M):
            unknown = set(re.findall(r" (--\w[\w-]*)", arguments)) - flags_in(help_of(command))
            assert not unknown, (file.name, command)
