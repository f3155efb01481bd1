"""The manual and the help say what is so. test_package.py follows the pages on installing."""

import re

import pytest

from manual import FENCE, ROOT, Block, Reader

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def losses(text):
    return [float(loss) for loss in re.findall(r"loss (\d+\.\d+)", text)]


def test_getting_started_from_pytorch(tmp_path):
    found = losses("".join(Reader(tmp_path).read("docs/guide/pytorch.md").printed))
    assert len(found) == 5
    assert found == sorted(found, reverse=True)


def test_forward_and_backward_apart(tmp_path):
    encoder = Reader(tmp_path).read("docs/guide/function.md").names["encoder"]
    assert all(parameter.grad.any() for parameter in encoder.parameters())


def test_writing_ir(tmp_path):
    first, *_, last = losses("".join(Reader(tmp_path).read("docs/guide/writing-ir.md").printed))
    assert last < first / 10


@pytest.mark.parametrize(
    "page",
    [
        "internals/adding-an-op",
        "reference/driver",
        "guide/offload",
        *(f"guide/{name}" for name in ("budgets", "profiling", "report", "shapes", "trainers")),
    ],
)
def test_a_page_can_be_followed(page, tmp_path):
    assert Reader(tmp_path).read(f"docs/{page}.md").printed


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links_of(page):
    prose = re.sub(r"`[^`\n]*`", "code", FENCE.sub("", page.read_text()))
    for link in re.findall(r"\]\(([^)\s]+)\)", prose):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_somewhere():
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_the_contents_list_every_page():
    contents = ROOT / "docs/README.md"
    assert set(PAGES[1:]) <= {contents, *(target for target, _ in links_of(contents))}


@pytest.mark.parametrize(
    "block",
    [
        Block("here", "sh", "false\ntrue\n"),
        Block("here", "sh fails", "true\n"),
        Block("here", "output", "loss 2.5\nstep 1\n"),
        Block("here", "output", "step 1 of 2\n"),
        Block("here", "c", "int x;\n"),
        Block("here", "c", "// runtime/berth.h\nint x;\n"),
    ],
)
def test_a_block_that_is_wrong_is_noticed(block, tmp_path):
    reader = Reader(tmp_path)
    reader.follow(Block("here", "sh", "echo step 7; echo loss 0.25\n"))
    reader.follow(Block("here", "output", "step 1\n...\nloss ...\n"))
    with pytest.raises(AssertionError):
        reader.follow(block)
