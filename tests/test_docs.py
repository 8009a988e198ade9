"""The Python blocks of each page run, in order, as one script, and print what the page shows."""

import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from fitting_helpers import run_example
from support import run_python

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block of code, and the text block right below it, if there is one.
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
END_OF_BLOCK = "<end of block>"
FRACTION = re.compile(r"(\d+\.\d+)")


def blocks(page):
    """Pairs of Python code and its shown output. A shell command counts if its output is shown."""
    for language, code, shown in BLOCK.findall(page.read_text()):
        if language == "python":
            yield code, shown
        elif shown:
            yield f"from nextbatch.cli import main; main({shlex.split(code)[1:]})", shown


def outputs(page):
    """What each block prints."""
    script = "".join(f"{code}\nprint({END_OF_BLOCK!r})\n" for code, _ in blocks(page))
    done = run_python(script, OMP_NUM_THREADS=1, COLUMNS=80, PYTHONIOENCODING="utf-8")
    assert "Warning" not in done.stderr
    return done.stdout.split(END_OF_BLOCK + "\n")[:-1]


def assert_alike(printed, shown):
    """The same text. Fractions, such as a loss, may differ a little, since CPUs round differently."""
    printed, shown = (
        FRACTION.split(re.sub(r" +$", "", text, flags=re.MULTILINE)) for text in (printed, shown)
    )
    assert printed[::2] == shown[::2]
    assert list(map(float, printed[1::2])) == pytest.approx(
        list(map(float, shown[1::2])), rel=0.03, abs=0.011
    )


@pytest.fixture(scope="module")
def sample_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    with chdir(folder):
        run_example("sample_files.py")
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if any(blocks(page))], ids=lambda page: page.name)
def test_the_examples_run_and_print_what_is_shown(page, sample_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(sample_files, tmp_path / "page"))
    for printed, (_, shown) in zip(outputs(page), blocks(page), strict=True):
        if shown:
            assert_alike(printed, shown)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
        ]


def test_the_readme_leads_to_every_page_and_the_pages_to_every_example():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
    manual = "".join(page.read_text() for page in PAGES)
    assert [path.name for path in (ROOT / "examples").glob("*.py") if path.name not in manual] == []
