"""`release`: freezing numbers under labels."""

from collections.abc import Mapping, Sequence

from evalledger.documents import validated
from evalledger.errors import ErasedError, InputError, NotFoundError, listing
from evalledger.pairing.content import with_lineage
from evalledger.store import Catalog, Draft, Store
from evalledger_schemas.base import fold_name
from evalledger_schemas.comparisons import Released
from evalledger_schemas.records import NumberRecord, Release


def release(
    store: Store, name: str, numbers: Sequence[str | Mapping[str, str]], *, supersede: bool
) -> Released:
    """Freeze numbers under labels, as a release of this name."""

    def prepare(draft: Draft) -> Released:
        catalog = draft.catalog
        labelled = _labelled(catalog, numbers)
        release_id = draft.add(validated(Release, {"name": name, "numbers": labelled}, "release"), supersede)
        results = {
            label: with_lineage(
                catalog, catalog.get(number_id, NumberRecord).record, catalog.result(number_id)
            )
            for label, number_id in labelled.items()
        }
        return Released(id=release_id, name=name, numbers=results)

    return store.commit("release", prepare)


def _labelled(catalog: Catalog, numbers: Sequence[str | Mapping[str, str]]) -> dict[str, str]:
    pairs = []
    for given in numbers:
        if isinstance(given, str):
            pairs += _read(catalog, given)
        else:
            pairs += [(label, catalog.resolve(text, NumberRecord).id) for label, text in given.items()]
    labelled: dict[str, str] = {}
    for label, number_id in pairs:
        if labelled.setdefault(fold_name(label), number_id) != number_id:
            raise InputError(
                f"release: two numbers have the label {label!r}. Give one another, as LABEL=NUMBER."
            )
    if erased := [label for label, number_id in labelled.items() if catalog.erased_in(number_id)]:
        raise ErasedError(
            f"release: these rest on erased rows, so it could never be exported: {listing(erased)}. "
            "Run `evl refresh` first."
        )
    if not labelled:
        raise InputError("release: no number was given. Name some, or a glob such as 'table1/*'.")
    return labelled


def _read(catalog: Catalog, text: str) -> list[tuple[str, str]]:
    """A name or glob, else LABEL=NUMBER. A name may itself hold an equals sign."""
    try:
        return [(number.label, number.id) for number in catalog.select(text, NumberRecord)]
    except NotFoundError:
        label, equals, name = text.partition("=")
        if not equals:
            raise
    return [(label, catalog.resolve(name, NumberRecord).id)]
