"""Defines `Analyzer`, the entry point through which front ends run the static analysis on a file."""

import ast
import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from devtypes._core import codes
from devtypes._diagnostics.finding import Note
from devtypes._ops import RuleBook
from devtypes._rules.diagnoses import Refused
from devtypes._rules.findings import finding_for
from devtypes._static.checks import coverage
from devtypes._static.checks.callers import Calls, name_of_function
from devtypes._static.checks.evidence import Candidate
from devtypes._static.checks.findings import Confirmed, confirmed
from devtypes._static.context.proof import Attempt, Obstacle
from devtypes._static.entry_points import EntryPoints
from devtypes._static.eval.float64 import Float64Walker
from devtypes._static.eval.tracer import Tracer
from devtypes._static.eval.walker import Walker
from devtypes._static.inference import Inference
from devtypes._static.inferred import InferredFunction
from devtypes._static.report import Callers, Premise, Report, Verdict
from devtypes._static.sightings import Sighting, describe
from devtypes._static.source import programs
from devtypes._static.source.index import Source
from devtypes._static.source.parameters import Parameter
from devtypes._static.source.sources import Sources, Trees

# The interpreter takes about ten Python frames for each level of nesting in the program.
_RECURSION_LIMIT = 6000


class _Analysis(NamedTuple):
    """The findings and the report of one file, before they are compared with those of other files."""

    confirmed: list[Confirmed]
    report: Report


class Analyzer:
    """Runs the static analysis on files, and caches the results. The files must not change during its life."""

    def __init__(
        self,
        search_paths: Sequence[Path],
        read: Callable[[Path], str],
        rules: RuleBook,
        trees: Trees | None = None,
        lacks_float64: bool = False,
    ) -> None:
        self._sources = Sources(search_paths, read, trees)
        self._rules = rules
        self._walker = Float64Walker if lacks_float64 else Walker
        self._analyses: dict[Path, _Analysis] = {}

    def check(self, path: Path, text: str | None = None) -> Report:
        """Analyse the file at `path`, or `text` in its place, and return its report.

        This raises only if the file cannot be read or parsed.
        """
        with _collector_paused():
            self._sources.begin()
            source = self._sources.load(path, text)
            analysis = self._of_file(source) if source is self._sources.try_load(path) else self._analyze(source)
            findings, reads, consulted = [], analysis.report.reads, set()
            premises = []
            for ours in analysis.confirmed:
                finding = ours.finding
                other_files = {ours.cause[0], *(file for file, _ in ours.origins)} - {str(path)}
                # A possible finding is not worth the analysis of further files.
                for file in sorted(other_files) if finding.confidence != "possible" else ():
                    if (other := self._sources.try_load(Path(file))) is not None:
                        elsewhere = self._of_file(other)
                        if file not in consulted:
                            consulted.add(file)
                            reads = reads.joined(elsewhere.report.reads)
                        if any(_explains(theirs, ours) for theirs in elsewhere.confirmed):
                            finding = replace(finding, repeats=file)
                if finding.repeats or not ours.needs_confirmation:
                    findings.append(finding)
                    assumed = (ours.parameters, ours.needs_cpu_default, ours.needs_gpu_user, ours.functions)
                    if any(assumed) and finding.confidence != "possible":
                        premises.append(Premise(finding, *assumed, ours.is_about_integers))
        callers = replace(analysis.report.callers, premises=tuple(premises))
        return replace(analysis.report, findings=tuple(sorted(findings)), reads=reads, callers=callers)

    def sightings(self, path: Path, text: str) -> list[Sighting]:
        """Return the inferred device of each expression in a file, for an editor to show.

        The file is analysed again, so that no check pays for this.
        """
        with _collector_paused(), _deep_stack():
            ev = Tracer(self._sources.load(path, text), self._sources, self._rules)
            EntryPoints(ev).run()
            return list(describe(ev.ctx.source, ev.sightings()))

    def infer(self, path: Path, text: str) -> list[InferredFunction]:
        """Return what each function of a file shows of the devices of its parameters and results."""
        with _collector_paused(), _deep_stack():
            inference = Inference(Walker(self._sources.load(path, text), self._sources, self._rules))
            inference.run()
            return sorted(inference.functions.values(), key=lambda function: function.line)

    def _of_file(self, source: Source) -> _Analysis:
        if source.path not in self._analyses:
            self._analyses[source.path] = self._analyze(source)
        return self._analyses[source.path]

    def _analyze(self, source: Source) -> _Analysis:
        self._sources.begin()
        ev = self._walker(source, self._sources, self._rules)
        entries = EntryPoints(ev)
        with _deep_stack():
            entries.run()
            found = list(confirmed(ev.checker))
        revealed = [
            Note(str(source.path), node.lineno, source.column(node.lineno, node.col_offset), _revelation(answers))
            for node, answers in ev.evidence.revealed.items()
        ]
        notes = [tuple(sorted(set(group))) for group in (revealed, entries.unchecked, entries.faults)]
        shown = {related.file for ours in found for related in ours.finding.related}
        shown |= {ours.cause[0] for ours in found} | {file for ours in found for file, _ in ours.origins}
        callers = _as_caller(ev.evidence.calls, source, self._sources)
        reads = self._sources.take_reads(source.path, map(str, ev.resolver.modules) if revealed else shown)
        counts, open_lines = coverage.counts(ev.checker), coverage.open_lines(ev.checker)
        report = Report((), notes[0], notes[1], notes[2], reads, counts, open_lines, callers)
        reported = {
            (confirmation.finding.line, confirmation.finding.code)
            for confirmation in found
            if confirmation.finding.confidence != "possible"
        }
        verdicts = tuple(_verdict(node, *tried, reported) for node, tried in entries.attempts.items())
        return _Analysis(found, replace(report, contracts=verdicts))


def _verdict(
    function: ast.AST, attempt: Attempt, candidates: list[Candidate], reported: set[tuple[int, str]]
) -> Verdict:
    """Return whether a function's device annotations were proved, broken or left open, and what blocked the proof.

    `reported` has the line and code of each finding.
    """
    if any(
        (site.line, candidate.code) in reported
        for candidate in candidates
        for site in (candidate.site, *candidate.path)
    ):
        return Verdict("broken")
    obstacle = attempt.unknown or attempt.guess
    if obstacle is None and candidates:
        obstacle = Obstacle(
            candidates[0].path[0] if candidates[0].path else candidates[0].site, "a fault here is taken not to happen"
        )
    if obstacle is None:
        return Verdict("proved")
    reason = f'the contract of "{getattr(function, "name", "")}" is not proved: {obstacle.reason}'
    advice = "tag that value where it comes from, or state its device with an annotated local"
    diagnosis = Refused(site=obstacle.site, code=codes.UNKNOWN, reason=reason, operator_advice=advice)
    return Verdict("unchecked" if attempt.unknown else "guessed", finding_for(diagnosis, "certain"))


def _as_caller(calls: Calls, source: Source, sources: Sources) -> Callers:
    """Summarise which devices a file passes to functions in other files, for checking those files' findings."""
    passed: dict[bool, set[Parameter]] = {True: set(), False: set()}
    for function, name, is_on_cpu in (*calls.foreign, *calls.passed_before_move()):
        theirs = function.scope.source
        passed[is_on_cpu].add(Parameter(str(theirs.path), theirs.qualified_name(function.node), name))
    return Callers(
        on_cpu=tuple(sorted(passed[True])),
        on_gpu=tuple(sorted(passed[False])),
        given_gpu=tuple(sorted(set(map(name_of_function, calls.given_gpu)))),
        given_unknown=tuple(sorted(set(map(name_of_function, calls.given_unknown)))),
        handed_on=tuple(sorted({(name_of_function(one), name_of_function(other)) for one, other in calls.handed_on})),
        sets_default=calls.sets_default,
        imports=programs.imported_files(source, sources),
        may_choose_gpu=calls.moves_module or programs.may_choose_gpu(source),
        is_script=programs.is_script(source),
        is_complete_program=calls.exports_on_cpu or programs.is_example(source),
    )


def _explains(theirs: Confirmed, ours: Confirmed) -> bool:
    if theirs.finding.confidence == "possible":
        return False
    file, line, code = theirs.cause
    is_specific = code in (codes.HARDCODED.name, codes.UNREGISTERED.name)
    return theirs.cause == ours.cause or (is_specific and (file, line) in ours.origins)


def _revelation(answers: list[str]) -> str:
    known = [answer for answer in dict.fromkeys(answers) if answer != "unknown"]
    return f"Revealed device is {'; or '.join(known) or 'unknown'}"


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Switch the garbage collector off during the block.

    Syntax trees are many small objects that live long, which the cycle collector would visit again and again.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _deep_stack() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
