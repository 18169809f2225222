"""Results tables under a real pdflatex."""

import re
import shutil

import numpy as np
import pytest
from test_pdflatex import pdflatex, typeset

from papers import AWKWARD_NAMES, record

pytestmark = pytest.mark.skipif(
    not shutil.which("pdflatex"), reason="pdflatex is not installed; `make test-latex` installs it"
)


def test_the_published_vbench_table_fits_a_page(ledger, published):
    source = published / "vbench_table_5models" / "vbench_prompts128-30s-v2.csv"
    ledger.record(
        source, split_by="group", metrics="all", derive="prompt=right(video_id, 3)", levels="prompt"
    )
    ledger.table(output="t.tex")
    ledger.table(rows="metric", output="u.tex")
    for name in "tu":
        status, log = pdflatex(rf"\begin{{table}}\centering\caption{{Results}}\input{{{name}}}\end{{table}}")
        assert status == 0 and "(1 page" in log and not re.search("Overfull|too large", log)


def test_names_marks_and_gains_are_typeset(ledger):
    rng = np.random.default_rng(0)
    for place, name in enumerate([*AWKWARD_NAMES, "*star"]):
        evaluator = "judge_2" if place == 1 else "judge@1"
        record(ledger, f"r{place}", np.array([0.25, 0.75]) - place / 8, evaluator, checkpoint=name)
    record(ledger, "gaps", [None, rng.random()], checkpoint="gaps")
    ledger.table(output="t.tex", baseline="a_b", average=True, missing="exclude")
    text = typeset(r"\input{t}", "")
    assert all(part in text for part in ("0.500", "(-0.250)", "50%&more", "[lr0.1]twice", "*star"))
