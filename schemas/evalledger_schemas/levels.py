"""What the usual names of levels mean: which are repeats or raters, and so lie below the item."""

import re
from functools import lru_cache

STRATA = ("task", "category", "subset")
"""The levels that are fixed by default, where they lie above the item."""

_RATERS = {
    "reviewer",
    "rater",
    "annotator",
    "labeler",
    "labeller",
    "worker",
    "participant",
    "judge",
    "grader",
}
_REPEATS = {"trial", "attempt", "epoch", "repeat", "repetition", "replicate", "rep", "rollout", "retry"}
_SUFFIX = re.compile(r"[ _.-](ids?|idx|index|no|nr|num|number|name)$|(?<=[a-z]{4})id$")


@lru_cache(maxsize=1024)
def noun(level: str) -> str:
    """The last word of a level's name, less any suffix such as `_id`: `worker` for `mturk_worker_id`."""
    return re.split(r"[ _.-]", _SUFFIX.sub("", level))[-1]


def is_rater(level: str) -> bool:
    """Whether its units are those who judge. A rater's key means the same under every item."""
    return noun(level) in _RATERS


def is_seed(level: str) -> bool:
    """Whether its units are seeds: repeats whose key means the same under every item."""
    return noun(level) == "seed"


def is_repeat(level: str) -> bool:
    """Whether its units are tries at one item, seeds included."""
    return noun(level) in _REPEATS or is_seed(level)
