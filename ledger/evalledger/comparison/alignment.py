"""Which number of one family stands beside which of another: by what it measures, and otherwise by its label."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from evalledger.pairing.content import lineage_of, name_of
from evalledger.store import Catalog, Stored
from evalledger.views.wording import slice_text
from evalledger_schemas.base import split_version
from evalledger_schemas.numbers import Lineage
from evalledger_schemas.records import NumberRecord, Release


class Measured(NamedTuple):
    """What a number is a measurement of."""

    lineage: Lineage
    metric: str
    slice: str = ""
    statistic: str = "aggregate"

    @property
    def dataset(self) -> str:
        """The dataset's name without its version, or nothing if it is unknown."""
        return split_version(self.lineage.names.get("dataset") or "")[0]


def measured_by(catalog: Catalog, stored: Stored[Any]) -> Measured:
    """What a recorded number or a claim measures."""
    record = stored.record
    if record.kind == "number":
        metric, lineage = catalog.result(stored.id).metric, lineage_of(catalog, record.runs)
        return Measured(lineage, metric, slice_text(record.slice), record.statistic)
    cited = {field: name_of(catalog, getattr(record, field)) for field in ("checkpoint", "dataset")}
    return Measured(lineage_of(catalog, [record.run]) if record.run else Lineage(cited), record.metric)


def measured_in(catalog: Catalog, release: Release) -> dict[str, Measured]:
    """What each label of a release measures."""
    return {
        label: measured_by(catalog, catalog.get(number, NumberRecord))
        for label, number in release.numbers.items()
    }


def lined_up(families: Sequence[tuple[str, Mapping[str, Measured]]]) -> list[dict[str, str]]:
    """For each named family, its labels as they match the others'.

    The numbers of two models match by dataset and metric. Any others match by their labels.
    """
    labels = _by_label([(name, tuple(numbers)) for name, numbers in families])
    if any(_checkpoints(numbers) > 1 for _, numbers in families):
        return labels
    several_metrics = len({found.metric for _, numbers in families for found in numbers.values()}) > 1
    moves: list[dict[str, str]] = [{} for _ in families]
    for title, members in _by_measurement([numbers for _, numbers in families], several_metrics):
        if len({labels[place][label] for place, label in members.items()}) > 1:
            for place, label in members.items():
                moves[place][label] = title
    titles = {title for moved in moves for title in moved.values()}
    # A label that happens to read as another number's title must not take that number's place.
    return [
        {
            label: moved.get(label, f"{met} ({name})" if met in titles else met)
            for label, met in common.items()
        }
        for (name, _), common, moved in zip(families, labels, moves, strict=True)
    ]


def _checkpoints(numbers: Mapping[str, Measured]) -> int:
    return len({found.lineage.names.get("checkpoint") for found in numbers.values()})


def _by_measurement(
    families: Sequence[Mapping[str, Measured]], several_metrics: bool
) -> list[tuple[str, dict[int, str]]]:
    """Each title that no family has twice, with the label that has it in each family, by the family's place."""
    alike: dict[Hashable, list[tuple[int, str, Measured]]] = defaultdict(list)
    for place, numbers in enumerate(families):
        for label, found in numbers.items():
            if found.dataset:
                alike[found.dataset, found.metric, found.slice, found.statistic].append((place, label, found))
    titled: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for members in alike.values():
        # One model on one dataset twice, as with 0 and 5 shots, is told apart by what differs between the two.
        traits = [(place, found.lineage.texts()) for place, _, found in members]
        values = {
            (place, key, texts.get(key)) for place, texts in traits for _, others in traits for key in others
        }
        telling = sorted(
            {key for (_, key), count in Counter(value[:2] for value in values).items() if count > 1}
        )
        for (place, label, found), (_, texts) in zip(members, traits, strict=True):
            parts = [found.dataset, found.metric * several_metrics, found.slice]
            parts += [found.statistic * (found.statistic != "aggregate")]
            parts += [f"{key}={texts.get(key, 'none')}" for key in telling]
            titled["/".join(filter(None, parts))].append((place, label))
    return [(title, dict(members)) for title, members in titled.items() if len(dict(members)) == len(members)]


def _by_label(families: Sequence[tuple[str, tuple[str, ...]]]) -> list[dict[str, str]]:
    """The labels, shortened where that makes them meet: `v1/fid` and `v2/fid` both as `fid`."""
    meeting = {family: {label: label for label in family[1]} for family in families}
    folders = Counter(
        folder for labels in meeting.values() for folder in {label.partition("/")[0] for label in labels}
    )

    def without_own_name(label: str, name: str) -> str:
        return "/".join(part for part in label.split("/") if part != name) or label

    def without_first_folder(label: str, name: str) -> str:
        """Only a folder that no other family has can be standing for this one."""
        folder, _, rest = label.partition("/")
        return rest if rest and folders[folder] == 1 else label

    def without_glob_start(label: str, name: str) -> str:
        return label.removeprefix(re.split(r"[*?[]", name)[0]) or label

    for shorten in (without_own_name, without_first_folder, without_glob_start):
        times = Counter(met for labels in meeting.values() for met in labels.values())
        offers = {
            family: {label: shorten(label, family[0]) for label, met in labels.items() if times[met] == 1}
            for family, labels in meeting.items()
        }
        offered = Counter(short for labels in offers.values() for short in set(labels.values()))
        for family, labels in meeting.items():
            taken = Counter((labels | offers[family]).values())
            labels.update(
                {
                    label: short
                    for label, short in offers[family].items()
                    if offered[short] > 1 and taken[short] == 1
                }
            )
    return [meeting[family] for family in families]
