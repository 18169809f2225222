"""A review of manuscripts: which number each figure is, and every finding about them.

Figures are matched first, by the recorded results. The audit then recomputes those numbers, and the findings follow.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import cache, cached_property
from typing import get_args

from evalledger.errors import InputError, listing, near_match, notices, suggestion
from evalledger.store import Catalog, Store, Stored
from evalledger.trust.manuscripts.arithmetic import arithmetic_findings
from evalledger.trust.manuscripts.candidates import Candidates
from evalledger.trust.manuscripts.claims import SIGNIFICANT, Claims, ValueOf
from evalledger.trust.manuscripts.emphasis import emphasis_findings
from evalledger.trust.manuscripts.figures import (
    IGNORE,
    Binding,
    Manuscripts,
    Occurrence,
    Paper,
    Standing,
    TypedFigure,
    Unread,
    figures_in,
)
from evalledger.trust.manuscripts.lone import MOST_LISTED, NumberIndex
from evalledger.trust.manuscripts.macros import (
    CLAIMS,
    MARKS,
    QUANTITIES,
    SPREADS,
    STYLES,
    Lines,
    MacroEntry,
    as_typed,
    cited_value,
    definitions,
    entry_lines,
    factors,
    is_earlier_head,
    printed_by_macro,
    quantity_in,
    read_back,
    shown,
    shows,
)
from evalledger.trust.manuscripts.matching import TableMatch, Trace, mislabelled, trace_companions
from evalledger.trust.manuscripts.prose import (
    ProseCheck,
    Sentence,
    compared_cells,
    count_findings,
    sentences_of,
)
from evalledger.trust.manuscripts.tables import Table, read_tables
from evalledger.trust.manuscripts.wording import Wording
from evalledger.views.wording import rounded
from evalledger_schemas.audits import Figures, Finding
from evalledger_schemas.numbers import Number
from evalledger_schemas.records import Dataset, NumberRecord, Release, Run

_MOST_SUGGESTIONS = 20
Cited = tuple[Stored[NumberRecord], str, str | None, bool]
"""A number, the place that cites it, the table that it stands in, and whether its uncertainty is what is shown."""


class Review:
    """The papers of one audit, with their figures matched to the numbers of a ledger."""

    def __init__(self, manuscripts: Manuscripts, store: Store) -> None:
        self.store, self.catalog = store, store.catalog()
        self.index = NumberIndex(self.catalog)
        self.papers = [PaperReview(paper, self.catalog) for paper in manuscripts.papers]
        self.bindings = len(manuscripts.bindings)
        labels = (
            line.label
            for paper in self.papers
            for table in paper.tables
            for lines, _ in table.axes
            for line in lines
        )
        bound = (trace.number for paper in self.papers for trace in paper.traces.values())
        self.candidates = Candidates(store, labels, bound)
        for paper in self.papers:
            paper.match(self.candidates, self.index, Claims(store, lambda number: None))

    def cited(self) -> Iterator[Cited]:
        """Each use of a number, bound or matched."""
        return (cited for paper in self.papers for cited in paper.cited())

    def findings(self, value_of: ValueOf) -> Iterator[Finding]:
        """Check every binding, macro file, table and sentence.

        `value_of` recomputes a number. Where it cannot, it gives None and its caller reports that.
        """
        earlier: set[Finding] = set()
        for paper in self.papers:
            found = list(paper.findings(Claims(self.store, value_of), self.index, value_of))
            found.sort(key=paper.reading_order)
            yield from (finding for finding in found if finding not in earlier)  # papers may share a file
            earlier.update(found)

    def figures(self) -> Figures:
        """How far the figures were checked, once the findings are made."""
        standings = {key: found for paper in self.papers for key, found in paper.standings().items()}
        return Figures(**Counter[str](standings.values()))

    def bindable(self) -> int:
        """How many figures `--bind` would bind."""
        return len({shown.key for paper in self.papers for shown in paper.bindable(self.catalog)})


class PaperReview:
    """One paper, with the number that each of its figures is bound or matched to."""

    def __init__(self, paper: Paper, catalog: Catalog) -> None:
        self.paper, self._catalog = paper, catalog
        self.citations = _CitedNumbers(paper, catalog)
        self.traces: dict[Occurrence, Trace] = {}
        self.suggestions: dict[Occurrence, Trace] = {}
        """Figures that only one number gives, though no word names it. `--bind` takes them, and the audit does not."""
        self._found: list[Finding] = []
        self._comparisons: list[tuple[Sentence, list[tuple[Stored[NumberRecord], int | None]]]] = []
        self._untested: list[Sentence] = []
        """The sentences on significance that have no recorded difference."""
        for found in paper.occurrences:
            if (binding := found.binding) and (number := self.citations.number(binding.name)):
                self.traces[found] = Trace(number, number.label, quantity_in(binding.options))
                if binding.typed is None and (
                    text := printed_by_macro(catalog.result(number.id), binding.options)
                ):
                    printed = next(figures_in(text))
                    found.figure = replace(found.figure, text=printed.text, printed=printed.printed)
        self.tables = read_tables(paper)
        self._table_of = {
            found: table
            for table in self.tables
            for entry in table.entries
            for found in (entry.shown, *filter(None, [entry.spread]), *entry.notes)
        }
        self._sentences = sentences_of(found for found in paper.occurrences if found not in self._table_of)

    def match(self, candidates: Candidates, index: NumberIndex, claims: Claims) -> None:
        """Match the tables, then the sentences, then the figures that are left."""
        for table in self.tables:
            self._found += mislabelled(table, self.traces, candidates)
            if not all(entry.shown.binding for entry in table.entries):
                match = TableMatch(table, candidates)
                self._found += match.findings()
                self.traces |= match.traces
            self._found += trace_companions(
                table, self.traces, lambda trace: self._catalog.result(trace.number.id)
            )
        prose = ProseCheck(self.tables, self.traces)
        for sentence in self._sentences:
            self._found += prose.findings(sentence)
        for figures in self._lone_figures():
            for found, lone, named in index.certain(figures):
                (self.traces if named else self.suggestions)[found] = Trace(
                    lone.number, lone.number.label, lone.quantity
                )
        for found, trace in list(self.traces.items()):
            value = None if trace.verified else self._catalog.result(trace.number.id).value
            if value is not None and not any(
                shows(found.figure, "value", value, scale) for scale in factors("value")
            ):
                del self.traces[found]
        self._match_counts(candidates)
        self._match_comparisons(claims)

    def _lone_figures(self) -> Iterator[list[tuple[Occurrence, Wording]]]:
        loose = {found for found in self.paper.unbound if found not in self.traces}
        for table in self.tables:
            for entry in table.entries:
                cell = (entry.shown, entry.spread, *entry.notes)
                yield [(found, table.wording(entry)) for found in cell if found in loose]
        for sentence in self._sentences:
            yield [
                (found, wording)
                for found in sentence.figures
                if found in loose and (wording := found.surroundings.of(found.figure.digits[0]))
            ]

    def _match_counts(self, candidates: Candidates) -> None:
        results = {
            trace.number.id: (trace, self._catalog.result(trace.number.id)) for trace in self.traces.values()
        }
        # One number stands for all that have the same counts.
        distinct = {
            (tuple(number.counts.items()), datasets): (trace, number, datasets)
            for trace, number in results.values()
            for datasets in [candidates.datasets(trace.number)]
        }

        @cache
        def known(level: str) -> set[int]:
            holders = (*self._catalog.every(Run), *self._catalog.every(Dataset))
            return {
                self._catalog.table(stored.digest).counts.get(level, -1)
                for stored in holders
                if stored.digest
            }

        for sentence in self._sentences if distinct else ():
            self._found += count_findings(sentence, list(distinct.values()), self.traces, known)

    def _match_comparisons(self, claims: Claims) -> None:
        """Find the difference of each sentence on significance: one that it cites, or whose sides it names."""
        paper, catalog = self.paper, self._catalog
        stated = {
            (binding.position[0], binding.position[0].sentence(binding.position[1]))
            for binding in paper.bindings
            if binding.is_comparison and binding.position
        }
        with_figures = {(sentence.surroundings, sentence.span): sentence for sentence in self._sentences}
        spans = dict.fromkeys(
            (visible.surroundings, span)
            for visible in paper.texts
            for phrase in SIGNIFICANT.finditer(visible.surroundings.text)
            if (span := visible.surroundings.sentence(phrase.start()))
            and paper.is_prose(visible, phrase.end() - 1)
        )
        differences = (
            [number for number in catalog.current(NumberRecord) if number.record.statistic == "difference"]
            if spans
            else []
        )
        for key in (key for key in spans if key not in stated):
            sentence = with_figures.get(key) or Sentence(*key, [])
            beside: list[tuple[Stored[NumberRecord], int | None]] = [
                (trace.number, found.figure.span[0])
                for found in sentence.figures
                if (trace := self.traces.get(found) or self.suggestions.get(found))
                if catalog.result(trace.number.id).p is not None and not trace.quantity.startswith("count")
            ]
            if not beside:
                beside = [(number, None) for number in claims.named_in(sentence, differences)]
            if beside:
                self._comparisons.append((sentence, beside))
            else:
                self._untested.append(sentence)

    def cited(self) -> Iterator[Cited]:
        """Each use of a number, bound or matched."""
        yield from (
            (number, binding.where, binding.group, _shows_error(binding))
            for binding, number in self.citations.known()
        )
        for found, trace in self.traces.items():
            if not found.binding:
                table, of_interval = (
                    self._table_of.get(found),
                    trace.quantity in (*SPREADS, "low", "high", "p"),
                )
                yield (
                    trace.number,
                    found.where,
                    table.where if table and trace.quantity == "value" else None,
                    of_interval,
                )
        for sentence, beside in self._comparisons:
            yield from (
                (number, self.paper.place_of(sentence.surroundings, sentence.span), None, True)
                for number, at in beside
                if at is None
            )

    def bindable(self, catalog: Catalog) -> dict[Occurrence, Trace]:
        """The figures that `--bind` would bind."""
        return {
            found: trace
            for found, trace in (self.suggestions | self.traces).items()
            if found.slot and not found.binding and trace.agrees and trace.quantity in QUANTITIES
            if not catalog.retracted_in(trace.number.id)
        }

    def findings(self, claims: Claims, index: NumberIndex, value_of: ValueOf) -> Iterator[Finding]:
        """Its errors, and then a warning for each figure that has no number."""
        paper = self.paper
        yield from _stale_macros(paper, self.citations, self._catalog, value_of)
        for binding in paper.bindings:
            yield from self._binding_findings(binding, claims, value_of)
        yield from (_unread(inclusion) for inclusion in paper.unread if not inclusion.ignored)
        yield from self._found
        for found, trace in self.traces.items():
            if number := value_of(trace.number):
                found.note("consistent" if number.published else "traced")
        for table in self.tables:
            yield from claims.marks(table, self.traces)
            yield from self._against_itself(table, claims)
        for sentence, beside in self._comparisons:
            where = paper.place_of(sentence.surroundings, sentence.span)
            for problem in claims.significance(sentence, beside):
                yield Finding(code="false-claim", severity="error", where=where, message=problem)
        yield from self._between_cells(claims)
        traced = {found.key for found in self.traces}
        paragraphs: dict[object, str] = {}
        for found in paper.unbound:
            if found.key not in traced:
                paragraph = found.surroundings, found.surroundings.paragraph(found.figure.digits[0])
                holder = self._table_of.get(found)
                group = (
                    f"the table at {holder.where}"
                    if holder
                    else paragraphs.setdefault(paragraph, f"the paragraph at {found.where}")
                )
                yield _unbound(found, index, group)

    def _between_cells(self, claims: Claims) -> Iterator[Finding]:
        """Test the cells that a sentence compares. Where several tables have them, one may bear it out."""
        for sentence in self._untested:
            problems: dict[object, list[str | None]] = {}
            for new, old, said in compared_cells(sentence, self.tables):
                first, second = self.traces.get(new.shown), self.traces.get(old.shown)
                topic = new.column if new.column is old.column else new.row
                problems.setdefault(topic.leaf, []).append(
                    claims.between_cells(sentence, first, second, said)
                    if first and second and first.quantity == second.quantity == "value"
                    else None
                )
            where = self.paper.place_of(sentence.surroundings, sentence.span)
            for found in problems.values():
                if all(found):
                    yield Finding(code="false-claim", severity="error", where=where, message=str(found[0]))

    def _against_itself(self, table: Table, claims: Claims) -> Iterator[Finding]:
        """A cell that the ledger has shown to be wrong is reported once, and not again for what follows from it."""
        for line in (
            (*table.rows, *table.columns) if any(entry.shown.marks for entry in table.entries) else ()
        ):
            traces = [trace for entry in line.entries.values() if (trace := self.traces.get(entry.shown))]
            if (
                len({self._catalog.result(trace.number.id).metric for trace in traces}) == 1
                and traces[0].quantity == "value"
            ):
                line.higher_is_better = claims.direction(traces[0].number)
        wrong = {
            entry.shown.where
            for entry in table.entries
            if (trace := self.traces.get(entry.shown)) and not trace.agrees
        }
        ignored = {entry.shown.where for entry in table.entries if entry.shown.ignored}
        yield from (finding for finding in arithmetic_findings(table) if finding.where not in wrong | ignored)
        yield from (finding for finding in emphasis_findings(table) if finding.where not in ignored)

    def _binding_findings(self, binding: Binding, claims: Claims, value_of: ValueOf) -> Iterator[Finding]:
        code, problem = "mismatch", None
        if (stored := self.citations.number(binding.name)) is None:
            code = "unknown-number"
            cause = self.citations.why_unknown(binding.name)
            problem = f"{cause} Correct the name, or record it with `evl report --name`."
        elif binding.is_comparison:
            code, problem = (
                "false-claim",
                _unknown_option(binding, stored.label) or claims.comparison(binding, stored),
            )
        elif number := value_of(stored):
            problem = _mismatch(
                binding, stored.label, claims.with_sd(stored, number) if _may_cite_sd(binding) else number
            )
            if not problem and set(binding.options) & set(MARKS) and binding not in self._in_cells:
                code, problem = (
                    "false-claim",
                    "This mark is on no value of a table, so it has no rivals. Remove it.",
                )
        if problem:
            yield Finding(code=code, severity="error", where=binding.where, message=problem)

    @cached_property
    def _in_cells(self) -> set[Binding | None]:
        return {entry.shown.binding for table in self.tables for entry in table.entries}

    def reading_order(self, finding: Finding) -> tuple[int, int]:
        """A key that sorts findings by file and line."""
        path, _, line = finding.where.rpartition(":")
        return self._files.get(path, 0), int(line)

    @cached_property
    def _files(self) -> dict[str, int]:
        return {source.shown_path: place for place, source in enumerate(self.paper.sources)}

    def standings(self) -> dict[object, Standing]:
        """How far each typed figure was checked, wherever it occurs."""
        counted = [
            found
            for found in self.paper.occurrences
            if found.binding or (found.is_result and not found.ignored)
        ]
        counted.sort(key=lambda found: get_args(Standing).index(found.standing), reverse=True)
        return {found.key: found.standing for found in counted}


def _shows_error(binding: Binding) -> bool:
    return any(figure.role == "spread" for figure in binding.figures) or bool(
        {"low", "high", "se", "margin", "p"} & set(binding.options)
    )


def _may_cite_sd(binding: Binding) -> bool:
    return "sd" in binding.options or len(binding.figures) > 1


class _CitedNumbers:
    """Resolves a paper's names: as a label of its macros' release, else as a current name, else as an id."""

    def __init__(self, paper: Paper, catalog: Catalog) -> None:
        self._paper, self._catalog = paper, catalog
        self._suggested = 0
        self.macro_files = [(source, *read_back(source)) for source in paper.macro_files]
        self.number = cache(self._number)
        self.exported = {entry.name: entry for _, _, entries in self.macro_files for entry, _ in entries}

    def known(self) -> Iterator[tuple[Binding, Stored[NumberRecord]]]:
        """The paper's bindings that name a number, each with its number."""
        return (
            (binding, number) for binding in self._paper.bindings if (number := self.number(binding.name))
        )

    def _number(self, name: str) -> Stored[NumberRecord] | None:
        """The number that a name means in this paper, if any."""
        if (entry := self.exported.get(name)) and entry.release_id and (frozen := self.meant_by(entry)):
            return frozen
        return self._current(name)

    def _current(self, name: str) -> Stored[NumberRecord] | None:
        if any("\ud800" <= character <= "\udfff" for character in name):  # bytes that are not UTF-8
            return None
        if named := self._catalog.find(NumberRecord, name):
            return named
        if not set(name) & set("*?["):  # a glob could come to mean another number
            with suppress(InputError):
                return self._catalog.resolve(name, NumberRecord)
        return None

    def meant_by(self, entry: MacroEntry) -> Stored[NumberRecord] | None:
        """The number that an export would now put under this entry's name."""
        if not entry.release_id:
            return self._current(entry.name)
        if not self._catalog.holds(entry.release_id):
            return None
        number_id = self._catalog.get(entry.release_id, Release).record.numbers.get(entry.name)
        return self._catalog.get(number_id, NumberRecord) if number_id else None

    @cached_property
    def _names(self) -> list[str]:
        return self._catalog.names(NumberRecord)

    def why_unknown(self, name: str) -> str:
        """Say that a name is unknown. The first few get a suggestion, since the search is slow."""
        self._suggested += 1
        searched = self._names if self._suggested <= _MOST_SUGGESTIONS else []
        match = near_match(name, searched)
        return f"No number has the name {name!r}." + (f" Did you mean {match!r}?" if match else "")


def _stale_macros(
    paper: Paper, citations: _CitedNumbers, catalog: Catalog, value_of: ValueOf
) -> Iterator[Finding]:
    """Find where a paper's macro files differ from what an export would write now."""
    for source, head, entries in citations.macro_files:
        if not is_earlier_head(head) and (line := _first_difference(head, definitions())):
            yield _stale(
                f"{source.shown_path}:{line}", "The definitions were edited, or are another version's."
            )
        for entry, lines in entries:
            if problem := _outdated(entry, lines, citations.meant_by(entry), catalog, value_of):
                yield _stale(f"{source.shown_path}:{problem[0]}", problem[1])
    printed = [binding for binding, _ in citations.known() if binding.typed is None]
    if paper.macro_files:
        for binding in printed:
            if binding.name not in citations.exported:
                yield _stale(binding.where, f"The macro file lacks {binding.name!r}.")
    elif printed and paper.complete:
        yield _stale(printed[0].where, "The paper uses \\evl, and does not \\input an exported macro file.")
    elif printed:
        notices.warning(
            f"{printed[0].where}: no macro file was checked. Audit the main file, which loads it."
        )


def _outdated(
    entry: MacroEntry, lines: Lines, meant: Stored[NumberRecord] | None, catalog: Catalog, value_of: ValueOf
) -> tuple[int, str] | None:
    if meant is None:
        return lines[0][0], f"The ledger has no number {entry.name!r}."
    if meant.id != entry.number_id:
        return lines[0][0], f"{entry.name!r} now names another number than when this file was written."
    if not catalog.result(
        meant.id
    ).sd:  # one over a level of seeds is not stored, and is checked where it is cited
        lines = [line for line in lines if not line[1].startswith(r"\evlfigure{sd}")]
    # Whether a cited number's recorded result still recomputes is the check `not-reproduced`.
    line = _first_difference(lines, entry_lines(entry, catalog.result(meant.id)))
    if line and (fresh := value_of(meant)):
        line = _first_difference(lines, entry_lines(entry, fresh))
    return (line, f"This line is not what the ledger gives for {entry.name!r}.") if line else None


def _first_difference(lines: Lines, expected: list[str]) -> int | None:
    for (place, line), wanted in zip(lines, expected, strict=False):
        if line != wanted.strip():
            return place
    if len(lines) == len(expected):
        return None
    return lines[min(len(expected), len(lines) - 1)][0] if lines else 1


def _stale(where: str, cause: str) -> Finding:
    message = f"{cause} Run `evl export tex -o FILE` again, and do not edit what it writes."
    return Finding(code="stale-macros", severity="error", where=where, message=message)


def _unknown_option(binding: Binding, name: str) -> str | None:
    known = [*QUANTITIES, *STYLES, *CLAIMS]
    unknown = [option for option in binding.options if option not in known]
    return (
        f"The binding of {name!r} has the unknown option {unknown[0]!r}. {suggestion(unknown[0], known)}"
        if unknown
        else None
    )


def _mismatch(binding: Binding, name: str, number: Number) -> str | None:
    if problem := _unknown_option(binding, name):
        return problem
    quantity = quantity_in(binding.options)
    subject = repr(name) if quantity == "value" else f"the {quantity} of {name!r}"
    if (value := cited_value(number, binding.options)) is None:
        return f"The paper cites {subject}, which has none. See `evl explain` for why, and remove it."
    if binding.typed is None:
        return None
    figure, *rest = binding.figures or [None]
    spread = rest.pop() if len(rest) == 1 and rest[0] and rest[0].centre and quantity == "value" else None
    if figure is None or figure.printed is None or rest:
        found = repr(binding.typed) if binding.typed else "nothing"
        return f"Expected one figure for {subject}, such as {rounded(value)}, and found {found}. Bind each alone."
    fitting = [factor for factor in factors(quantity) if shows(figure, quantity, value, factor)]
    if not fitting:
        return _wrong(figure, subject, quantity, value)
    return _wrong_spread(spread, name, number, fitting) if spread else None


def _wrong(figure: TypedFigure, subject: str, quantity: str, value: float) -> str:
    if quantity == "p" and figure.relation:
        return f"The paper says {figure.relation} {figure.text}, but {subject} is {value:.10g}. Correct the bound."
    right = as_typed(figure, value, factors(quantity))
    if quantity == "p" and not Fraction(right):
        right = shown(quantity, value)
    return (
        f"The paper says {figure.relation or ''}{figure.text}, but {subject} is {value:.10g}. "
        f"Write {right}, or bind the number that was meant."
    )


def _wrong_spread(figure: TypedFigure, name: str, number: Number, fitting: list[int]) -> str | None:
    spreads = {quantity: value for quantity in SPREADS if (value := QUANTITIES[quantity](number)) is not None}
    if any(
        shows(figure, quantity, value, factor) for quantity, value in spreads.items() for factor in fitting
    ):
        return None
    actual = " and ".join(
        f"the {quantity} {as_typed(figure, value, fitting)}" for quantity, value in spreads.items()
    )
    return f"The paper says ± {figure.text}, but {name!r} has {actual or 'no interval'}. Correct it, or remove it."


def _unread(inclusion: Unread) -> Finding:
    ignore = f"% {IGNORE}" if inclusion.source.language == "latex" else f"<!-- {IGNORE} -->"
    message = (
        f"{inclusion.cause}, so it was not audited. Include the text by its plain path, "
        f"or end the line with {ignore} if it holds no result or you audit it separately."
    )
    where = inclusion.source.where(inclusion.offset)
    return Finding(code="unread", severity="error", where=where, message=message)


def _unbound(found: Occurrence, index: NumberIndex, group: str) -> Finding:
    matches = index.of(found)
    latex = found.source.language == "latex"
    binding, ignore = (
        (r"\evlis{NAME}{...}", f"% {IGNORE}") if latex else ("<!-- evl: NAME -->", f"<!-- {IGNORE} -->")
    )
    listed = listing(map(str, matches[:MOST_LISTED]), MOST_LISTED) + " or another" * (
        len(matches) > MOST_LISTED
    )
    origin = f"It could be {listed}." if matches else "No named number rounds to it."
    checked = ", and was only checked against the paper" * (found.standing == "consistent")
    message = (
        f"{found.figure.text} is bound to no number{checked}. {origin} "
        f"Bind it with {binding}, or end the line with {ignore} if it is no result."
    )
    return Finding(
        code="unbound",
        severity="warning",
        where=found.where,
        message=message,
        group=group,
        figure=found.figure.text,
    )
