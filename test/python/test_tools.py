"""The tools that check the project itself."""

import runpy

import pytest

from manual import ROOT


def test_each_planted_fault_still_fits_the_source():
    for edits, _ in runpy.run_path(str(ROOT / "test/faults/plant.py"))["FAULTS"].values():
        for file, old, _ in edits:
            assert (ROOT / file).read_text().count(old) == 1, (file, old)


@pytest.mark.parametrize(
    ("includes", "message"),
    [
        ({"passes/a.h": "dialects/b.h", "dialects/b.h": "vector"}, ""),
        ({"dialects/b.h": "passes/a.h"}, "dialects/ may not include 'passes/a.h'"),
        ({"runtime/a.h": "llvm/ADT/ArrayRef.h"}, "runtime/ may not include"),
        ({"passes/a.h": "passes/b.h", "passes/b.h": "passes/a.h"}, "a cycle of includes: passes/"),
        (
            {"passes/a/x.h": "passes/b/y.h", "passes/b/z.h": "passes/a/w.h"},
            "passes/a/ <- passes/b/",
        ),
        ({"runtime/abi/a.h": "runtime/model/b.h"}, "runtime/abi/ may not include"),
    ],
)
def test_the_lint_refuses_includes_that_point_back(
    includes, message, tmp_path, capsys, monkeypatch
):
    monkeypatch.syspath_prepend(ROOT / "tools/dev/lint")
    import includes as lint

    monkeypatch.setattr(lint, "ROOT", tmp_path)
    for name, header in includes.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f'#include "{header}"\n')
    assert lint.check_layout([tmp_path / name for name in includes]) == (not message)
    assert message in capsys.readouterr().out


@pytest.mark.parametrize(
    ("first", "second", "clash"),
    [
        ("struct A {", "class A : B {", "n::A"),
        ("struct A {", "struct A;", None),
        ("struct A {", "namespace {\nstruct A {\n} // namespace", None),
        ("struct A {", "namespace m {\nstruct A {\n} // namespace m", None),
        ("inline int f(int x) {", "inline long f(int y) {", "n::f(int )"),
        ("inline int f(int x) {", "inline int f(long x) {", None),
        ("inline constexpr int n = 1;", "inline constexpr int n = 2;", "n::n"),
    ],
)
def test_the_lint_refuses_a_name_that_two_files_define(
    first, second, clash, tmp_path, capsys, monkeypatch
):
    monkeypatch.syspath_prepend(ROOT / "tools/dev/lint")
    import definitions as lint

    monkeypatch.setattr(lint, "ROOT", tmp_path)
    files = [tmp_path / "a.h", tmp_path / "b.cpp"]
    for file, code in zip(files, (first, second), strict=True):
        file.write_text(f"namespace n {{\n{code}\n}} // namespace n\n")
    assert lint.check_definitions(files) == (not clash)
    said = f"a.h:2: error: '{clash}' is also defined at b.cpp:2\n" if clash else ""
    assert capsys.readouterr().out == said
