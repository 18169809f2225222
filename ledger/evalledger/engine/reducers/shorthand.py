"""What `--reduce` means as the fields of a rule: `p90`, `tar@0.001`, and the steps behind `pass@4` and `pass^4`."""

import re
from collections.abc import Iterable
from typing import Any

from evalledger.errors import InputError, suggestion
from evalledger_schemas.levels import is_repeat, noun
from evalledger_schemas.options import DefinitionOptions
from evalledger_schemas.records import Run, direction_by_name
from evalledger_schemas.rules import PARAMETERS, Rule

_PASS = re.compile(r"pass(@|\^|_at_|_)([0-9]{1,12})")
_PERCENTILE = re.compile(r"p([0-9]{1,3}(?:\.[0-9]+)?)")
_ACCEPT_RATE = re.compile(r"tar@([0-9]*\.?[0-9]+(?:e-[0-9]+)?)")
_SPELLINGS = {"pass_at_k": "pass@4", "pass_k": "pass^4", "quantile": "p90", "tar_at_far": "tar@0.001"}
_ATTEMPTS = {"sample", "generation", "completion", "response", "candidate", "try", "run"}


def is_pass_rate(reduce: str | None) -> bool:
    """Whether `--reduce` asks for pass@k or pass^k."""
    return bool(_PASS.fullmatch((reduce or "").strip().casefold()))


def reduction_fields(options: DefinitionOptions, base: Rule, run: Run) -> dict[str, Any]:
    """The fields that `--reduce` changes in the rule `base`."""
    text = (options.reduce or "").strip().casefold()
    if match := _PASS.fullmatch(text):
        reducer = "pass_at_k" if match[1] in ("@", "_at_") else "pass_k"
        steps = _steps_over_attempts({"reduce": reducer, "k": int(match[2])}, options, base, run)
        return {"unit": None, "steps": steps, "reduce": base.reduce}
    fields: dict[str, Any] = {"reduce": options.reduce}
    if match := _PERCENTILE.fullmatch(text):
        fields = {"reduce": "quantile", "q": float(f"{match[1]}e-2")}
    elif match := _ACCEPT_RATE.fullmatch(text):
        fields = {"reduce": "tar_at_far", "far": float(match[1])}
    elif text.startswith("pass") and text not in PARAMETERS:
        raise InputError(f"--reduce {text}: write pass@4 for any of 4 attempts, or pass^4 for all of 4.")
    elif text in _SPELLINGS and base.reduce != text and not (base.k or base.q or base.far):
        raise InputError(f"--reduce {text} needs a number. Write it like --reduce {_SPELLINGS[text]}.")
    parameters = PARAMETERS.get(fields["reduce"])
    if parameters and parameters.reads == "pairs":
        if not (options.genuine or base.label):
            raise InputError(
                f"--reduce {text} needs to know which pairs are genuine. Add --genuine 'same = 1'."
            )
        if options.genuine and not (options.value or base.value):
            _refuse_distances(options.metric or run.metrics, text)
        # A mean per subject would mix genuine pairs with impostors.
        fields |= {} if options.unit or options.rule else {"unit": None}
    return fields


def _refuse_distances(metrics: Iterable[str], reducer: str) -> None:
    """Refuse a metric that is lower for genuine pairs, by its name. Its rates would be those of the opposite test."""
    for metric in metrics:
        if direction_by_name(metric) is False or noun(metric) in ("distance", "dist"):
            raise InputError(
                f"--reduce {reducer} takes a higher value to mean genuine, and {metric!r} looks like a distance. "
                f"Give --value=-{metric}, or --value={metric} if higher does mean genuine."
            )


def _steps_over_attempts(
    reduction: dict[str, Any], options: DefinitionOptions, base: Rule, run: Run
) -> list[dict[str, Any]]:
    """A mean up to each attempt, the reduction over a problem's attempts, and then a mean up to the unit."""
    place, levels = f"--reduce {options.reduce}", run.levels
    if base.steps or base.parts or base.sums:
        raise InputError(
            f"{place} makes steps of its own, and this rule has steps, sums or parts. Give the rule the step "
            f"{{ per = PROBLEM, reduce = {reduction['reduce']!r}, k = {reduction['k']} }} instead."
        )
    unit = options.unit or base.unit or levels[0]
    if unit not in levels:
        raise InputError(f"unit: run {run.name!r} has no level {unit!r}. {suggestion(unit, levels)}")
    depth = _attempt_depth(run, options.unit)
    if not depth or levels.index(unit) >= depth:
        raise InputError(
            f"{place} needs several attempts at each problem, in a level below it, and run {run.name!r} has "
            f"{' > '.join(levels)} with the unit {unit}. Record it with --levels such as problem,attempt, or name "
            "the level of the problems with --unit."
        )
    pers = reversed(levels[levels.index(unit) : -1])
    return [{"per": per} | (reduction if per == levels[depth - 1] else {}) for per in pers]


def _attempt_depth(run: Run, unit: str | None) -> int:
    """The depth of the level whose units are tries at one problem, or 0 if nothing says that one is."""
    levels = run.levels
    repeats = [depth for depth, level in enumerate(levels) if depth and is_repeat(level)]
    if repeats:
        return repeats[-1]
    if run.item != levels[-1]:
        return levels.index(run.item) + 1
    # Under a fixed level, a `sample` is a question of a task, as Inspect has it.
    named = len(levels) > 1 and noun(levels[-1]) in _ATTEMPTS and levels[-2] not in run.fixed
    return len(levels) - 1 if named or (unit,) == levels[-2:-1] else 0
