"""A statistic that is defined in this one file works with every command, with no other edit."""

import duckdb
import pytest
from scipy import stats

from evalledger import InputError, Ledger
from evalledger.engine.rows import VALUE
from evalledger.engine.summary import counts_and_coverage, run_label
from evalledger.identity import record_id
from evalledger.pairing.contrast import Contrast
from evalledger.statistics import registry
from evalledger.statistics.protocol import Recomputed, Statistic
from evalledger.statistics.reconstruct import report_statistic
from evalledger.store import Store
from evalledger_schemas.comparisons import Paired
from evalledger_schemas.numbers import Number, Uncertainty
from evalledger_schemas.options import ReportOptions

# The statistic


def scores_of(evaluation):
    return evaluation.components[0].estimate.steps[-1].members[VALUE]


class MeanSquare(Statistic):
    name = "mean_square"
    higher_is_better = False

    def recompute(self, inputs, record, revision):
        rows = inputs.evaluation(record)
        squares = scores_of(rows) ** 2
        number = Number(
            id=record_id(record),
            name=record.name,
            run=run_label(rows),
            metric=f"mean_square({record.metric})",
            slice=record.slice,
            value=squares.mean(),
            se=None,
            interval=None,
            sensitivity=(),
            uncertainty=Uncertainty(confidence=0.95, cluster="item", clusters=len(squares)),
            **counts_and_coverage(rows),
        )
        return Recomputed(record, number, squares, tolerance=1e-12)

    def describe(self, inputs, fresh):
        return f"The mean of the squares of {len(fresh.workings)} scores."

    def contrast(self, a, b, context):
        return MeanSquareContrast(a, b, context)

    def sql(self, inputs, record, locate=None, dialect="duckdb"):
        path = (locate or inputs.store.evidence_path)(inputs.runs.run(record.runs[0]).evidence)
        return f"SELECT avg({record.metric} ** 2) AS value FROM read_parquet('{path}')"


class MeanSquareContrast(Contrast):
    def changes(self):
        return self.lineage_changes()

    def value_at(self, state):
        return {0: self.a.value, len(self.factors): self.b.value}.get(len(state))

    def test(self):
        before, after = (
            self.context.runs.observations(side.record.runs[0]).floats(side.record.metric) ** 2
            for side in (self.a, self.b)
        )
        found = stats.ttest_rel(after, before)
        return Paired(
            difference=self.b.value - self.a.value,
            se=stats.sem(after - before),
            interval=tuple(found.confidence_interval()),
            p=found.pvalue,
            test="t",
            items=len(after),
            a=self.a.value,
            b=self.b.value,
            dropped=0,
            evaluator=None,
            metric=self.b.number.metric,
            uncertainty=self.b.number.uncertainty,
        )


# What it can do


@pytest.fixture
def study(ledger, monkeypatch):
    """The errors are 1 to 12 and half of that. The squares of 1 to 12 add up to 650."""
    monkeypatch.setattr(registry, "_registered", {})
    registry.register(MeanSquare)
    for name, factor in (("old", 1), ("new", 0.5)):
        rows = {"item": list(range(12)), "error": [factor * (item + 1) for item in range(12)]}
        ledger.record(
            rows, name=name, levels="item", metrics="error", checkpoint=name, dataset="set", evaluator="ruler"
        )
    report_statistic(Store.open(ledger.path), "mean_square", ["old", "new"], ReportOptions(name="ms/{run}"))
    ledger.release("paper", "ms/*")
    return ledger


def test_it_is_recorded_and_explained(study):
    explained = study.explain("ms/old")
    assert explained.reproduced and explained.recomputed == pytest.approx(650 / 12)
    assert explained.sentence == "The mean of the squares of 12 scores."
    assert duckdb.sql(study.explain_sql("ms/old")).fetchall()[0][0] == pytest.approx(650 / 12)
    assert explained.number.id != study.report("old", name="mean").number.id
    assert study.verify().ok
    with pytest.raises(InputError, match="'mean_square', which has no units"):
        study.explain_units("ms/old")


def test_it_is_compared_and_gated(study, evl):
    comparison = study.compare("ms/old", "ms/new")
    assert comparison.parts == pytest.approx({"checkpoint": -0.75 * 650 / 12})
    assert "ms/new is better than" in comparison.verdict  # since it says that lower is
    evl("--ledger", study.path, "compare", "ms/new", "ms/old", "--fail-on", "regression", status=1)


def test_it_is_ranked(study, monkeypatch):
    first, second = study.rank("ms/*").boards[0].entries
    squares = [(item + 1) ** 2 for item in range(12)]
    assert (first.entrant, first.rank_range, second.rank_range) == ("new", (1, 1), (2, 2))
    assert first.versus_next.p == pytest.approx(stats.ttest_1samp(squares, 0).pvalue)
    report_statistic(
        Store.open(study.path), "mean_square", ["old"], ReportOptions(name="few", where="error > 3")
    )
    with pytest.raises(InputError, match="differ in their filter"):
        study.rank("ms/new", "few")
    monkeypatch.delattr(MeanSquare, "contrast")
    untested = study.rank("ms/*").boards[0].entries[0]
    assert (untested.rank, untested.rank_range, untested.tied_with_next) == (1, (1, 2), None)


def test_without_a_contrast_its_difference_is_not_attributed(study, monkeypatch):
    monkeypatch.delattr(MeanSquare, "contrast")
    comparison = study.compare("ms/old", "ms/new")
    assert list(comparison.parts) == ["not attributable"] and comparison.paired is None


def test_a_paper_that_cites_it_is_audited(study, tmp_path):
    paper = tmp_path / "paper.md"
    paper.write_text("It fell from 54.17 to 13.54.\n")
    audit = study.audit(paper, bind=True)
    assert audit.ok and {number.name for number in audit.numbers if number.reproduced} == {"ms/old", "ms/new"}
    paper.write_text(paper.read_text().replace("13.54", "12.54"))
    assert not study.audit(paper).ok


@pytest.mark.parametrize(
    ("form", "file", "expected"),
    [
        ("tex", "numbers.tex", "13.54"),
        ("table", "table.md", "13.54"),
        ("methods", "methods.txt", "The value is the mean of the squares of 12 scores."),
        ("html", "report.html", "The mean of the squares of 12 scores."),
    ],
)
def test_it_is_exported(study, tmp_path, form, file, expected):
    study.export(form, "paper", output=tmp_path / file)
    assert expected in (tmp_path / file).read_text()


def test_its_bundle_verifies_and_holds_its_query(study, tmp_path, monkeypatch):
    study.export("crate", "paper", output=tmp_path / "crate")
    verdict = Ledger(tmp_path / "crate").verify()
    assert verdict.ok and verdict.checked["numbers"] == 2
    monkeypatch.chdir(tmp_path / "crate")
    values = [duckdb.connect().sql(file.read_text()).fetchall()[0][0] for file in tmp_path.rglob("*.sql")]
    assert sorted(values) == pytest.approx([650 / 48, 650 / 12])


def test_an_unknown_statistic_is_a_finding(study, evl, tmp_path):
    registry._registered.clear()
    for checked in (study.verify(), study.audit(release="paper")):
        messages = [finding.message for finding in checked.findings if finding.code == "not-reproduced"]
        assert not checked.ok and len(messages) == 2
        assert all("'mean_square', which is not known here" in message for message in messages)
    for command in (
        ["explain", "ms/old"],
        ["explain", "ms/old", "--sql"],
        ["compare", "ms/old", "ms/new"],
        ["export", "table", "paper"],
        ["export", "tex", "paper"],
        ["export", "html", "paper", "-o", tmp_path / "report.html"],
    ):
        assert "not known here" in evl("--ledger", study.path, *command, status=2).output
    bundling = evl("--ledger", study.path, "export", "crate", "paper", "-o", tmp_path / "crate", status=1)
    assert "not known here" in bundling.output and not (tmp_path / "crate").exists()
    assert "ms/old" in evl("--ledger", study.path, "list", "number").output


def test_an_installed_package_adds_it(study, tmp_path, monkeypatch):
    registry._registered.clear()
    (tmp_path / "toy-1.dist-info").mkdir()
    (tmp_path / "toy-1.dist-info/METADATA").write_text("Name: toy\nVersion: 1\n")
    (tmp_path / "toy-1.dist-info/entry_points.txt").write_text(
        f"[evalledger.statistics]\nmean_square = {__name__}:MeanSquare\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert study.explain("ms/old").reproduced


def test_a_built_in_statistic_cannot_be_replaced():
    with pytest.raises(InputError, match="'distance' is built in"):
        registry.register(type("Impostor", (MeanSquare,), {"name": "distance"}))
