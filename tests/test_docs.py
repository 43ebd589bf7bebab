"""The manual's commands run, and its links lead somewhere."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.commands import shell
from tests.support.compiling import need_tools
from tests.support.corpus import ROOT

PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(text):
    return re.findall(
        r"^(?: *- run: | *entry: )?((?:lite2c |python examples/).*)", text, re.MULTILINE
    )


# The others need the reader's own build of a vendor's library, or their own board.
RUNNABLE = {
    page: lines
    for page in PAGES
    if (
        lines := [
            c
            for b in blocks(page, "sh")
            if not re.search("--vendor-lib|--port", b)
            for c in commands(b)
        ]
    )
}


@pytest.fixture(autouse=True)
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "lite2c.toml").write_text(blocks(ROOT / "docs/ci.md", "toml")[0])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.mark.slow
@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_commands(page):
    need_tools("cortex-m4")
    for line in RUNNABLE[page]:
        shell("sh", "-c", line)


def test_the_python_example():
    (example,) = blocks(ROOT / "docs/python.md", "python")
    assert "shapes_weights.c" in shell(sys.executable, "-c", example)


@pytest.mark.slow
def test_the_hooks(monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    shell("sh", "-c", "lite2c build")
    shutil.copytree("generated", "base/generated")
    for path in (ROOT / ".pre-commit-hooks.yaml", *ROOT.glob("examples/project/*")):
        assert commands(path.read_text())
        for line in commands(path.read_text()):
            shell("sh", "-c", line)
    assert "shapes" in Path("summary.md").read_text()


def test_links():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / name if name else page
            assert path.exists(), f"{page.name}: {name}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                slugs = (re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles)
                assert anchor in slugs, f"{page.name}: {name}#{anchor}"
