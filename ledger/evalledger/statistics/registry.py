"""The statistics that this process knows, by name."""

from typing import Any, NoReturn

from evalledger.errors import InputError
from evalledger.plugins import installed
from evalledger.statistics.protocol import Inputs, Locate, Recomputed, Statistic
from evalledger_schemas.records import NumberRecord

_registered: dict[str, Statistic[Any]] = {}


def statistic_of(record: NumberRecord) -> Statistic[Any]:
    """The statistic of a number. One that is not known here has the default traits, and refuses to compute."""
    name = record.statistic
    if name not in _registered and (found := _built_in(name) or _installed(name)):
        _registered[name] = found()
    return _registered.get(name) or _Unknown()


def register(statistic: type[Statistic[Any]]) -> type[Statistic[Any]]:
    """Make a statistic known to this process. It also serves as a class decorator."""
    if _built_in(statistic.name):
        raise InputError(f"The statistic {statistic.name!r} is built in. Give yours another name.")
    _registered[statistic.name] = statistic()
    return statistic


def _built_in(name: str) -> type[Statistic[Any]] | None:
    """Each is imported when it is first met, so that a command pays only for those that it uses."""
    match name:
        case "aggregate":
            from evalledger.statistics.aggregate import Aggregate

            return Aggregate
        case "difference":
            from evalledger.statistics.difference import PairedDifference

            return PairedDifference
        case "agreement":
            from evalledger.statistics.agreement.statistic import AgreementStatistic

            return AgreementStatistic
        case "distance":
            from evalledger.statistics.distance.statistic import SetDistance

            return SetDistance
        case "derived":
            from evalledger.statistics.derived.statistic import Derived

            return Derived
        case "published":
            from evalledger.statistics.published import Published

            return Published
        case "strength":
            from evalledger.statistics.pairwise.statistic import Strength

            return Strength
        case "best":
            from evalledger.statistics.best import Best

            return Best
        case "corrected":
            from evalledger.statistics.corrected.statistic import Corrected

            return Corrected
    return None


def _installed(name: str) -> type[Statistic[Any]] | None:
    return next((statistic for _, statistic in installed("statistic", name)), None)


class _Unknown(Statistic[None]):
    name = "unknown"

    def recompute(self, inputs: Inputs, record: NumberRecord, revision: int) -> NoReturn:
        _refuse(record)

    def describe(self, inputs: Inputs, fresh: Recomputed[None]) -> NoReturn:
        _refuse(fresh.record)

    def sql(
        self, inputs: Inputs, record: NumberRecord, locate: Locate | None = None, dialect: str = "duckdb"
    ) -> NoReturn:
        _refuse(record)


def _refuse(record: NumberRecord) -> NoReturn:
    raise InputError(
        f"{record.name!r} is of the statistic {record.statistic!r}, which is not known here. "
        "Install the package that adds it, or upgrade evalledger."
    )
