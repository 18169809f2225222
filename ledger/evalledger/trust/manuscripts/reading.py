"""From paths to manuscripts, following what their files include."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from evalledger.errors import InputError
from evalledger.trust.manuscripts.figures import Manuscripts, Paper, SourceFile, Unread
from evalledger.trust.manuscripts.latex import Inclusion, LatexFile, ReaderState, place_figures, scan_package
from evalledger.trust.manuscripts.macros import is_macro_file

MOST_BYTES = 10 * 2**20
MOST_DEPTH = 30
_LANGUAGES: dict[str, Literal["latex", "markdown"]] = {
    **dict.fromkeys((".tex", ".ltx", ".latex", ".sty"), "latex"),
    **dict.fromkeys((".md", ".markdown", ".qmd", ".rmd", ".html"), "markdown"),
}


def read_manuscripts(paths: Iterable[str | os.PathLike[str]]) -> Manuscripts:
    """Read LaTeX and Markdown papers, with the files that they include.

    A file that is both given and included counts once, as part of what includes it.
    """
    papers = [
        _read_paper(path) for path in {os.path.realpath(given): Path(given) for given in paths}.values()
    ]
    included = {source.path.resolve() for paper in papers for source in paper.sources[1:]}
    papers = [paper for paper in papers if paper.sources[0].path.resolve() not in included]
    given_macros = [paper.sources[0] for paper in papers if paper.sources[0] in paper.macro_files]
    for paper in papers:
        paper.macro_files = paper.macro_files or given_macros
    return Manuscripts(tuple(papers))


def _read_paper(path: Path) -> Paper:
    if not (language := _LANGUAGES.get(path.suffix.lower())):
        raise InputError(
            f"{path} is not a manuscript that can be read. Give a .tex or .md file, or --release NAME."
        )
    source = _load(path, language, MOST_BYTES)
    if not source.text.lstrip("\ufeff").strip():
        raise InputError(f"{path} is empty, so there is nothing to audit. Check that it was written.")
    return (_LatexProject if language == "latex" else _MarkdownProject)(source).read()


def _load(path: Path, language: Literal["latex", "markdown"], allowance: int) -> SourceFile:
    try:
        if not path.is_file():
            raise InputError(f"There is no file {path}. Check the path.")
        if path.stat().st_size > allowance:
            raise InputError(
                f"{path} takes its paper past the limit of {MOST_BYTES >> 20} MiB. Audit its parts one by one."
            )
        # Bytes that are not UTF-8 are kept as they are, so a Latin-1 file is read and written unharmed.
        text = path.read_bytes().decode("utf-8", "surrogateescape")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its path and permissions.") from None
    if "\0" in text:
        raise InputError(f"{path} is not text, or is UTF-16. Save it as UTF-8.")
    return SourceFile(path, text, language)


def _first_file(paths: Iterable[Path]) -> Path | None:
    return next(filter(os.path.isfile, paths), None)


class _Project:
    """A main file and those that it includes, within the limits on depth and size."""

    def __init__(self, main: SourceFile) -> None:
        self._main, self._paper = main, Paper()
        self._open: list[Path] = []
        self._allowance = MOST_BYTES - len(main.text)

    def _load(self, path: Path) -> SourceFile:
        source = _load(path, self._main.language, self._allowance)
        self._allowance -= len(source.text)
        return source

    def _require_room(self, path: Path, target: str, where: str) -> None:
        if path.resolve() in self._open:
            raise InputError(f"{where}: {target!r} includes itself through this line. Remove one inclusion.")
        if len(self._open) >= MOST_DEPTH:
            raise InputError(f"{where}: files include each other more than {MOST_DEPTH} deep. Flatten them.")


class _MarkdownProject(_Project):
    """Quarto takes every path from the main file's folder, or with a leading slash from the project's."""

    def __init__(self, main: SourceFile) -> None:
        super().__init__(main)
        self._seen: set[Path] = set()

    def read(self) -> Paper:
        self._read(self._main)
        return self._paper

    def _read(self, source: SourceFile) -> None:
        from evalledger.trust.manuscripts.markdown import read_markdown

        self._paper.sources.append(source)
        self._seen.add(source.path.resolve())
        self._open.append(source.path.resolve())
        read_markdown(source, self._paper, partial(self._include, source))
        self._open.pop()

    def _include(self, parent: SourceFile, target: str, offset: int) -> None:
        folder, where = self._main.path.parent, parent.where(offset)
        if target.startswith("/"):
            above = (folder.resolve(), *folder.resolve().parents)
            folder = next((root for root in above if any(root.glob("_quarto.y*ml"))), folder)
        if not (path := _first_file([folder / target.lstrip("/")])):
            raise InputError(
                f"{where}: there is no file {target!r} to include. Create it, or correct the path."
            )
        self._require_room(path, target, where)
        if _LANGUAGES.get(path.suffix.lower()) == "latex":
            self._paper.unread.append(Unread(parent, offset, f"{target!r} is LaTeX within Markdown"))
        elif path.resolve() not in self._seen:
            self._read(self._load(path))


@dataclass(frozen=True)
class _Imports:
    """Where the import package has TeX look, from the folder that TeX runs in."""

    current: Path = Path()
    searched: tuple[Path, ...] = ()
    """The innermost first."""

    def within(self, inclusion: Inclusion) -> "_Imports":
        if inclusion.folder is None:
            return self
        folder = Path(self.current if inclusion.nested else "", inclusion.folder)
        return _Imports(folder, tuple(dict.fromkeys((folder, *self.searched))))


class _LatexProject(_Project):
    def __init__(self, main: SourceFile) -> None:
        super().__init__(main)
        self._state = ReaderState()
        self._seen: set[tuple[Path, _Imports]] = set()

    def read(self) -> Paper:
        self._read(self._main, _Imports())
        place_figures(self._paper, self._state)
        return self._paper

    def _read(self, source: SourceFile, imports: _Imports, *, package: bool = False) -> None:
        self._seen.add((source.path.resolve(), imports))
        self._open.append(source.path.resolve())
        include = partial(self._include, imports)
        if is_macro_file(source):
            self._paper.sources.append(source)
            self._paper.macro_files.append(source)
        elif package and "\\evl" not in source.text:
            scan_package(source, self._state, include)
        else:
            self._paper.sources.append(source)
            LatexFile(source, self._paper, self._state, include).read()
        self._open.pop()

    def _include(self, outer: _Imports, inclusion: Inclusion) -> bool:
        imports = outer.within(inclusion)
        if not (path := self._find(inclusion, imports)):
            return False
        if not (inclusion.package and path.resolve() in self._open):
            self._require_room(path, inclusion.path, inclusion.source.where(inclusion.offset))
            if (path.resolve(), imports) not in self._seen:
                self._read(self._load(path), imports, package=inclusion.package)
        return True

    def _find(self, inclusion: Inclusion, imports: _Imports) -> Path | None:
        """The file that TeX takes when run in the main file's folder, or failing that in the working directory."""
        name = Path(imports.current if inclusion.folder is not None else "", inclusion.path)
        names = (name,) if name.suffix == ".tex" or inclusion.package else (Path(f"{name}.tex"), name)
        folders: list[str | Path] = ["", *self._state.input_path]
        if inclusion.primitive:
            folders = [""]
        elif imports.searched:
            folders = [*imports.searched, *self._state.input_path, ""]
        beside, here = (
            _first_file(root / folder / name for folder in folders for name in names)
            for root in (self._main.path.parent, Path())
        )
        found, rivals = beside or here, [None if self._paper.complete else here]
        if beside and not inclusion.primitive:
            # Some releases of LaTeX search the imported folders again, for the path that they first found.
            root = self._main.path.parent
            rivals.append(
                _first_file(root / folder / os.path.relpath(beside, root) for folder in imports.searched)
            )
        for rival in filter(None, rivals):
            if found and not rival.samefile(found):
                cause = f"TeX may take {inclusion.path!r} to be {rival} and not {found}"
                self._paper.unread.append(Unread(inclusion.source, inclusion.offset, cause))
        return found
