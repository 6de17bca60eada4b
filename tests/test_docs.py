"""Every Python block in the manual is checked.

A block that Python can parse is an example. It runs after those above it on its page, and finds the
public data under "data/". A block with prompts is a doctest. Any other lists signatures, which must
be the real ones; a last `...` there stands for whatever is left out.
"""

import ast
import doctest
import inspect
import operator
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import fastlogreg as flr

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_HARDWARE = {"gpu.md"}


def blocks(page):
    """Each is preceded by blank lines, so that errors give the page's own line numbers."""
    text = page.read_text("utf-8")
    for found in re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        yield "\n" * text.count("\n", 0, found.start(1)) + found[1]


def is_listing(block):
    try:
        ast.parse(block)
    except SyntaxError:
        return ">>>" not in block
    return False


def listed(page):
    """The name and parameters of each signature."""
    for block in filter(is_listing, blocks(page)):
        for entry in re.split(r"\n(?=\S)", block.strip()):
            found = re.fullmatch(r"flr\.([\w.]+)\((.*?)\)(\s+->.*|\s+#.*|\s*)", entry, re.DOTALL)
            assert found, f"{page.name} has neither an example nor a signature: {entry}"
            yield pytest.param(*found.group(1, 2), id=f"{page.name}-{found[1]}")


SIGNATURES = [each for page in PAGES for each in listed(page)]


def described(signature):
    return [(each.name, each.kind, each.default) for each in signature.parameters.values()]


@pytest.mark.parametrize(("name", "parameters"), SIGNATURES)
def test_a_signature_is_the_real_one(name, parameters):
    real = described(inspect.signature(operator.attrgetter(name)(flr)))
    shown = described(inspect.signature(eval(f"(lambda {parameters.replace('...', '')}: 0)")))
    assert [each for each in real if each in shown or "..." not in parameters] == shown


def test_every_function_has_its_signature():
    functions = {name for name in flr.__all__ if inspect.isfunction(getattr(flr, name))}
    functions |= {f"plot.{name}" for name in flr.plot.__all__}
    assert sorted(functions - {each.values[0] for each in SIGNATURES}) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch, request):
    if page.name in NEEDS_HARDWARE:
        pytest.skip("its examples need a GPU")
    monkeypatch.chdir(tmp_path)
    request.addfinalizer(lambda: plt.close("all"))
    names = {"__name__": "__main__"}
    for block in blocks(page):
        for file in re.findall(r'"data/([^"]+)"', block):
            (tmp_path / "data").mkdir(exist_ok=True)
            source = request.getfixturevalue("public_data") / file
            (tmp_path / "data" / file).write_bytes(source.read_bytes())
        if ">>>" in block:
            # A blank line in printed text would otherwise end what is expected.
            text = re.sub(r"\n(?=\n(?!>>>))", "\n<BLANKLINE>", block.lstrip())
            test = doctest.DocTestParser().get_doctest(text, names, page.name, str(page), 0)
            assert not doctest.DocTestRunner().run(test, clear_globs=False).failed
            names |= test.globs
        elif not is_listing(block):
            exec(compile(block, page, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    for target in re.findall(r"\]\((?!\w+:)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists()
