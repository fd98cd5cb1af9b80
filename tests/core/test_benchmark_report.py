"""The benchmarks' verdicts can be trusted, and a failure loses no other figure."""

from types import SimpleNamespace

import pytest

from benchmarks.report import Report

pytestmark = pytest.mark.sqlite

CONTENDERS = [SimpleNamespace(name=name) for name in ("ours", "peer")]


def section(figures, **bound):
    def run(report):
        rate = report.compare("Rates", lambda each: {"/s": figures[each.name].pop()}, CONTENDERS)
        report.target("ours / peer", lambda: rate("ours") / rate("peer"), **bound)

    return run


@pytest.mark.parametrize(
    ("bound", "is_met"),
    [
        ({"at_least": 0.5}, True),
        ({"at_least": 0.6}, False),
        ({"at_most": 0.5}, True),
        ({"at_most": 0.4}, False),
    ],
)
def test_a_target_is_judged_by_the_medians(bound, is_met, tmp_path, capsys):
    report = Report(tmp_path / "saved.json", rounds=3)
    report.run("one", section({"ours": [1, 50, 900], "peer": [100, 100, 100]}, **bound), "")
    assert report.sum_up(["one"]) is is_met
    assert f"{'met' if is_met else 'MISSED'}: ours / peer: 0.50" in capsys.readouterr().out


def test_a_contender_that_fails_loses_no_other_figure_and_meets_no_target(tmp_path, capsys):
    report = Report(path := tmp_path / "saved.json", rounds=2)
    report.run("one", section({"ours": [1, 2], "peer": [3]}, at_least=0), "")
    assert "not measured: ours / peer" in capsys.readouterr().out
    saved = Report(path, rounds=2)
    assert saved.tables == {"Rates": {"ours": {"/s": [2, 1]}}}
    assert not saved.sum_up(["one"])


def test_a_section_that_is_run_again_replaces_only_its_own_figures(tmp_path):
    for name, figure in ("one", 1), ("two", 2), ("one", 3):
        report = Report(tmp_path / "saved.json", rounds=1)
        report.run(name, lambda r, t=name, n=figure: r.table(t, {"ours": {"/s": [n]}}), "")
    assert report.tables == {"one": {"ours": {"/s": [3]}}, "two": {"ours": {"/s": [2]}}}
