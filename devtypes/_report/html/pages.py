"""The pages of the report: an overview, and each file's source with the state of its lines."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from devtypes._core.sources import Source
from devtypes._diagnostics.display import count, relative
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.outcome import Outcome
from devtypes._project.reading import read_source
from devtypes._report.coverage import CoveredFile
from devtypes._report.html.cards import card
from devtypes._report.html.folder import INDEX
from devtypes._report.html.markup import ColoredSource, page, tag
from devtypes._report.results import Results
from devtypes._report.states import Standing, states_of

_FUNCTION_STATES = {"ran": "Ran on a GPU", "read": "Only read", "unchecked": "Not checked"}
_LINE_STATES = {
    "finding": "has a finding",
    "gpu": "ran on a GPU",
    "cpu": "ran on the CPU only",
    "missed": "makes or moves a tensor, and never ran with a GPU",
}
_MOST_OPEN = 30
"""A longer list of functions starts folded."""


class Report:
    """Builds the pages of the HTML report. `outcomes` hold the findings that remain after ignores and the baseline."""

    def __init__(
        self, results: Results, outcomes: Sequence[Outcome], verdict: str, failures: Sequence[str], root: Path
    ) -> None:
        self._results, self._verdict, self._failures, self._root = results, verdict, failures, root
        self._findings = {outcome.path: outcome.findings for outcome in outcomes if outcome.findings}
        self._states = states_of(results)
        self._covered = results.coverage.files if results.coverage else {}
        self._sources = {path: file.source for path, file in self._covered.items()}
        self._sources |= {outcome.path: outcome.source for outcome in outcomes if outcome.findings}
        self._colored: dict[str, ColoredSource] = {}
        with_tensors = (path for path, file in self._covered.items() if self._states[path] or file.placing_lines)
        self._paths = sorted({*self._findings, *with_tensors})

    def pages(self) -> Iterator[tuple[str, str]]:
        """Yield the name and the text of each page. The overview comes last, so that its links all work."""
        yield from ((self._page_name(path), self._file_page(path)) for path in self._paths)
        yield INDEX, self._overview()

    def _overview(self) -> str:
        findings = [finding for path in self._paths for finding in self._findings.get(path, ())]
        standings = [(path, standing) for path in self._paths for standing in self._states.get(path, ())]
        cases = [f"{case.subject}: {case.reason}" for case in sorted(self._results.not_checked)]
        return page(
            f"devtypes: {self._root.name}",
            tag("p.quiet", "devtypes report"),
            tag("h1", self._root.name),
            tag("p.verdict", self._verdict),
            (tag("p.failure", failure.removeprefix("devtypes: error: ")) for failure in self._failures),
            self._totals(self._paths),
            tag("h2", "Findings") if findings else None,
            map(self._card, findings),
            tag("h2", "Files"),
            self._table_of_files(),
            self._functions([(path, standing) for path, standing in standings if standing.state != "ran"]),
            tag("h2", "Cases that devtypes could not run") if cases else None,
            tag("ul", (tag("li", case) for case in cases)),
            (tag("p.quiet", line) for line in self._results.details),
        )

    def _totals(self, paths: Sequence[Path]) -> Element:
        """Return the HTML boxes that count some files' findings, and their functions and lines that ran on a GPU."""
        findings = sum(len(self._findings.get(path, ())) for path in paths)
        states = Counter[str](standing.state for path in paths for standing in self._states.get(path, ()))
        files = (self._covered[path] for path in paths if path in self._covered)
        lines = [has_run for file in files for has_run in file.placing_lines.values()]
        figures = [
            ("finding" if findings else "ran", str(findings), "finding" if findings == 1 else "findings"),
            ("ran", str(states["ran"]), f"function{'' if states['ran'] == 1 else 's'} ran on a GPU"),
            ("read", str(states["read"]), "only read"),
            ("unchecked", str(states["unchecked"]), "not checked"),
        ]
        if lines:
            share = f"{100 * sum(lines) // len(lines)}%"
            figures.append(("share", share, "of the lines that make or move tensors ran on a GPU"))
        boxes = (tag(f"div.{style}", tag("strong", figure), tag("span", name)) for style, figure, name in figures)
        return tag("div.totals", boxes)

    def _table_of_files(self) -> Element:
        headings = ("File", "Findings", *_FUNCTION_STATES.values(), "Tensor lines on a GPU")
        rows = [tag("tr", (tag("th", heading) for heading in headings))]
        for path in self._paths:
            states = Counter[str](standing.state for standing in self._states.get(path, ()))
            numbers = [len(self._findings.get(path, ())), *(states[state] for state in _FUNCTION_STATES)]
            lines = self._covered[path].placing_lines if path in self._covered else {}
            done = sum(lines.values())
            meter = tag("meter", value=str(done), max=str(len(lines)))
            share = tag("td", f"{done} of {len(lines)} ", meter) if lines else tag("td")
            name = tag("a", relative(path, self._root), href=self._page_name(path))
            cells = (tag("td" if number else "td.quiet", str(number)) for number in numbers)
            rows.append(tag("tr", tag("td", name), cells, share))
        return tag("table.files", rows)

    def _functions(self, standings: Sequence[tuple[Path, Standing]]) -> Element | None:
        if not standings:
            return None
        rows = (
            tag(
                "tr",
                tag("td", self._link(str(path), standing.function.lines.start)),
                tag("td", tag("code", standing.function.name)),
                tag("td", tag(f"span.state.{standing.state}", _FUNCTION_STATES[standing.state])),
                tag("td", standing.reason),
            )
            for path, standing in standings
        )
        heading = tag("summary", tag("h2", f"{count(len(standings), 'function')} that did not run on a GPU"))
        is_open = {"open": ""} if len(standings) <= _MOST_OPEN else {}
        return tag("details", heading, tag("table.functions", rows), **is_open)

    def _file_page(self, path: Path) -> str:
        name, findings, standings = relative(path, self._root), self._findings.get(path, []), self._states.get(path, [])
        legend = (tag(f"span.state.{state}", meaning) for state, meaning in _LINE_STATES.items())
        return page(
            f"devtypes: {name}",
            tag("p.quiet", tag("a", self._root.name, href=INDEX)),
            tag("h1", name),
            self._totals([path]),
            tag("p.legend", "A line: ", legend),
            tag("div.source", self._lines(path, findings, standings)),
        )

    def _lines(self, path: Path, findings: Sequence[Finding], standings: Sequence[Standing]) -> Iterator[Element]:
        """Yield a file's lines, with each function's state beside its name, and each finding below its line."""
        colored = self._source_of(str(path))
        file = self._covered.get(path) or CoveredFile(colored.source)
        states = dict.fromkeys(self._results.lines_on_cpu.get(path, ()), "cpu")
        states |= {line: "gpu" if has_run else "missed" for line, has_run in file.placing_lines.items()}
        states |= dict.fromkeys(self._results.lines_on_gpu.get(path, ()), "gpu")
        states |= {line: "finding" for finding in findings for line in range(finding.line, finding.end_line + 1)}
        by_line = {standing.function.lines.start: standing for standing in standings}
        for number in range(1, len(colored.source.lines) + bool(colored.source.lines[-1])):
            place, remark = colored.source.place(number), None
            if place.cell is not None and place.line == 1:
                yield tag("div.cell", f"Cell {place.cell}")
            if standing := by_line.get(number):
                words = ": ".join(filter(None, (_FUNCTION_STATES[standing.state], standing.reason)))
                remark = tag(f"span.state.{standing.state}", words)
            anchor = tag("a", str(place.line), href=f"#L{number}")
            state = states.get(number, "plain")
            title = {"title": f"This line {_LINE_STATES[state]}"} if state in _LINE_STATES else {}
            yield tag(f"div.line.{state}", anchor, tag("div", colored.line(number), remark), id=f"L{number}", **title)
            yield from (self._card(finding) for finding in findings if finding.end_line == number)

    def _card(self, finding: Finding) -> Element:
        return card(finding, self._source_of, self._link)

    def _source_of(self, file: str) -> ColoredSource:
        if file not in self._colored:
            # Saved results may come from elsewhere, and must not bring other files of this machine into a report.
            is_code = Path(os.path.realpath(file)).is_relative_to(self._root.resolve()) and file.endswith(".py")
            source = self._sources.get(Path(file)) or (read_source(Path(file)) if is_code else None)
            self._colored[file] = ColoredSource(source or Source("", "utf-8"))
        return self._colored[file]

    def _link(self, file: str, line: int) -> Element:
        place = self._source_of(file).source.place(line)
        name = f"{relative(file, self._root)}:{'' if place.cell is None else f'cell {place.cell}:'}{place.line}"
        if Path(file) not in self._paths:
            return tag("span", name)
        return tag("a", name, href=f"{self._page_name(Path(file))}#L{line}")

    def _page_name(self, path: Path) -> str:
        """Return a name that is safe in a URL and on any disk, and that no other file's page has."""
        digest = hashlib.sha256(os.fsencode(relative(path, self._root))).hexdigest()[:10]
        return f"{re.sub(r'[^A-Za-z0-9]', '_', path.stem)[:40]}-{digest}.html"
