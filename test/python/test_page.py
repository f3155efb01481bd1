"""The page of `berth plan --html`, in a browser."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import torch
from torch import nn

import berth
from browser import Browser
from support import Formula

TRANSFORMER = Path(__file__).parents[2] / "docs/examples/transformer.mlir"

# The middle of the pixels that have a colour of the legend's, and how many there are.
FIND_COLOUR = """(name => {
  const hex = getComputedStyle(document.documentElement).getPropertyValue(name).trim();
  const wanted = [1, 3, 5].map(at => parseInt(hex.substr(at, 2), 16));
  const canvas = document.getElementById("arena"), box = canvas.getBoundingClientRect();
  const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
  copy.drawImage(canvas, 0, 0);
  const {data, width} = copy.getImageData(0, 0, canvas.width, canvas.height);
  const has = at => wanted.every((value, n) => data[4 * at + n] === value);
  const found = [];
  for (let at = 0; at < data.length / 4; ++at)
    if (has(at) && has(at - 3 * width) && has(at + 3 * width)) found.push(at);
  const at = found[found.length >> 1];
  return {count: found.length, x: box.x + at % width, y: box.y + Math.floor(at / width)};
})"""


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def browser(running):
    yield running
    assert not running.complaints()
    requests = [each["request"]["url"] for each in running.seen("Network.requestWillBeSent")]
    assert len(requests) == 1, "the page must need no other file"


def write_page(model, page, *flags):
    command = ["berth", "plan", model, "--threads=1", "--html", page, "--json", *flags]
    return json.loads(subprocess.check_output(command))


def painted(browser, kind):
    return browser.evaluate(f"{FIND_COLOUR}('--{kind}')")


def test_a_user_finds_a_tensor_and_why_it_is_kept(browser, tmp_path):
    report = write_page(TRANSFORMER, tmp_path / "plan.html")
    browser.open(tmp_path / "plan.html")
    assert browser.text("h1") == f"transformer: {' '.join(report['summary'].split()[:2])} in all"
    assert browser.text("#listed").startswith("Live at the peak")
    for kind in ("saved", "temporary", "gradient", "workspace", "peak"):
        assert painted(browser, kind)["count"] > 50, kind

    everything = painted(browser, "saved")["count"]
    browser.click_on("#search")
    browser.type("%WIDE matmul")
    found = painted(browser, "saved")
    assert 0 < found["count"] < everything
    assert re.fullmatch(r"\d+ buffers?, .* at the peak", browser.text("#found"))

    browser.hover(found["x"] + 1, found["y"])
    assert "matmul %wide at transformer.mlir:" in browser.text("#tip")
    assert browser.text("#why") == ""
    browser.click(found["x"] + 1, found["y"])
    assert re.search(r"kept, .*: the backward of gelu %active", browser.text("#why"))


def test_zooming_dragging_and_choosing_a_moment(browser, tmp_path):
    write_page(TRANSFORMER, tmp_path / "plan.html")
    browser.open(tmp_path / "plan.html")
    whole = painted(browser, "saved")
    point = whole["x"] + 1, whole["y"]
    browser.hover(*point)
    tip = browser.text("#tip")

    browser.scroll(*point, -600)
    zoomed = painted(browser, "saved")
    assert zoomed != whole
    browser.hover(point[0] + 1, point[1])
    assert browser.text("#tip") == tip, "what is under the pointer stays there"
    browser.drag(point, (point[0] - 60, point[1] + 40))
    assert painted(browser, "saved") != zoomed
    assert browser.text("#why") == "", "a drag is not a click"
    browser.click_on("#reset")
    assert painted(browser, "saved") == whole

    chart = browser.box("#live")
    browser.click(chart["right"] - 40, chart["y"] + 40)
    assert browser.text("#listed").startswith("Live at launch")
    browser.click_on("#list button")
    assert "launches" in browser.text("#why")


def test_a_notebook_shows_it_and_names_stay_text(browser, tmp_path):
    name = '</script><b id="x">\'&amp;{{data}}<!--é'
    model = Formula(lambda m, x: m.get_submodule(name)(x).tanh().sum(), **{name: nn.Linear(64, 64)})
    cell = berth.plan(model, (torch.randn(32, 64),))._repr_html_()
    (tmp_path / "notebook.html").write_text(f"<!doctype html><meta charset=utf-8>{cell}")
    browser.open(tmp_path / "notebook.html")

    contexts = [each["context"] for each in browser.seen("Runtime.executionContextCreated")]
    frame = {"contextId": contexts[-1]["id"]}
    assert browser.evaluate("window !== top", **frame)
    assert name in browser.evaluate("document.getElementById('list').innerText", **frame)
    for context in ({}, frame):
        assert browser.evaluate("document.getElementById('x') === null", **context)


def test_the_work_of_a_frame_does_not_grow_past_one_rectangle_a_buffer(browser, tmp_path):
    """Counts what is drawn, since a time would depend on the machine."""
    write_page(TRANSFORMER, tmp_path / "plan.html")
    page = (tmp_path / "plan.html").read_text()
    text = re.search(r'type="application/json">(.*?)</script>', page)[1]
    data = json.loads(text)
    [entry] = data["entries"]
    repeats = 20_000 // len(entry["buffers"]) + 1
    shifts = range(0, repeats * entry["launches"], entry["launches"])
    entry["buffers"] = [[a + n, b + n, *rest] for n in shifts for a, b, *rest in entry["buffers"]]
    entry["launches"] *= repeats
    (tmp_path / "large.html").write_text(page.replace(text, json.dumps(data)))
    browser.open(tmp_path / "large.html")
    assert browser.text("#found") == f"{len(entry['buffers']):,} buffers"
    assert browser.evaluate("document.querySelectorAll('*').length") < 300

    browser.evaluate("""{
      const pen = CanvasRenderingContext2D.prototype, fill = pen.fillRect;
      pen.fillRect = function (...box) { ++window.drawn; fill.apply(this, box); };
    }""")

    def drawn_by(action, *arguments):
        browser.evaluate("window.drawn = 0")
        action(*arguments)
        return browser.evaluate("window.drawn")

    box = browser.box("#arena")
    point = box["x"] + 400, box["bottom"] - 40
    columns = box["width"]  # Of the upper chart.
    assert 0 < drawn_by(browser.hover, *point) <= columns
    assert 10_000 < drawn_by(browser.scroll, *point, -20) <= len(entry["buffers"]) + columns
    assert drawn_by(browser.scroll, *point, -1600) <= 1000 + columns


def test_each_entry_can_be_shown(browser, tmp_path):
    write_page(TRANSFORMER, tmp_path / "plan.html", "--evaluate")
    browser.open(tmp_path / "plan.html")
    assert painted(browser, "saved")["count"] > 0
    browser.evaluate("document.getElementById('entry').focus()")
    browser.send("Input.dispatchKeyEvent", type="keyDown", key="e", text="e")
    browser.settle()
    assert painted(browser, "saved")["count"] == 0
    assert painted(browser, "temporary")["count"] > 0
