"""The lines that end a report: what was found, what can be done about it, and what was not checked."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from devtypes._core.options import CONFIDENCES, Command, flag_of
from devtypes._core.settings import Settings
from devtypes._diagnostics.display import count, printable, shown
from devtypes._diagnostics.outcome import Outcome
from devtypes._report.coverage import Coverage
from devtypes._report.results import Results
from devtypes._report.states import states_of

_MOST_LISTED = 10
_LONGEST_REASON = 140


@dataclass(frozen=True)
class Summary:
    """Writes the closing lines of a report. `outcomes` hold the findings that remain after ignores and the baseline."""

    command: Command
    settings: Settings
    results: Results
    outcomes: Sequence[Outcome]

    def lines(self, entries_gone: int) -> Iterator[str]:
        """Yield the summary. `entries_gone` counts the baseline's entries that an update would drop."""
        yield self.verdict()
        yield from self._next_steps(entries_gone)
        if self.results.coverage is not None:
            yield from self._coverage(self.results.coverage)
            yield from self._states() if self.results.engine == "audit" else self._missed(self.results.coverage)
        yield from self._not_checked()
        yield from self._side_effects()

    def verdict(self) -> str:
        """Return the first line, such as "Found 1 error in 1 file (checked 2 files)"."""
        errors = [len(outcome.failing) for outcome in self.outcomes if outcome.failing]
        if errors:
            verdict = f"Found {count(sum(errors), 'error')} in {count(len(errors), 'file')}"
        elif not self._checked_anything():
            verdict = "Nothing was checked"
        else:
            verdict = "No device errors found so far" if self.results.unfinished else "No device errors found"
        details = "; ".join(self._details())
        return f"{verdict} ({details})" if details else verdict

    def coverage_failure(self) -> str | None:
        """Return why too little ran on a GPU for the command to pass, or None if enough did."""
        least, coverage, flag = self.settings.min_coverage, self.results.coverage, self._flag("min-coverage")
        if coverage is None or least == 0 or self.results.unfinished:
            return None
        if least is None and self.results.parts and all(part.coverage is None for part in self.results.parts):
            return None  # Only static results were merged, and their lines were counted for the HTML report.
        # Whoever asks for no GPUs wants to see that the code does without.
        if not self.results.ran_on_gpu and (least is not None or self.settings.gpus != 0):
            return f"{self._nothing_ran()} To allow that, pass {flag} 0."
        if least is not None and coverage.percent < least:
            share = math.floor(10 * coverage.percent) / 10
            return f"{share:g}% of the lines that make or move tensors ran on a GPU, and {flag} asks for {least:g}%"
        return None

    def _checked_anything(self) -> bool:
        if self.results.engine == "check":
            return any(outcome.error is None for outcome in self.outcomes)
        return self.results.ran_on_gpu or bool(self.results.files_read)

    def _details(self) -> Iterator[str]:
        checked = [outcome for outcome in self.outcomes if outcome.error is None]
        if self.results.engine == "check":
            yield f"checked {count(len(checked), 'file')}"
        elif self.results.files_read:
            yield f"checked {count(len(self.results.files_read), 'file')}"
        if failed := len(self.outcomes) - len(checked):
            yield f"could not check {failed}"
        if gaps := sum(len(outcome.gaps) for outcome in checked):
            yield f"{count(gaps, 'function')} not fully checked"
        if accepted := sum(len(outcome.accepted) for outcome in checked):
            yield f"{count(accepted, 'finding')} in the baseline"
        if possible := sum(len(outcome.findings) - len(outcome.failing) for outcome in checked):
            yield count(possible, "possible finding")

    def _next_steps(self, entries_gone: int) -> Iterator[str]:
        yield from self._fixes_to_prove() if self.results.engine == "audit" else self._fixes()
        if self.results.advice_on_findings and any(outcome.failing for outcome in self.outcomes):
            yield self.results.advice_on_findings
        if hidden := [finding.confidence for outcome in self.outcomes for finding in outcome.doubtful]:
            least = min(hidden, key=CONFIDENCES.index)
            findings = count(len(hidden), "possible finding" if set(hidden) == {"possible"} else "less sure finding")
            yield f"Hidden: {findings}, which {self._flag('min-confidence')} {least} lists"
        yield from self._cleared()
        if entries_gone:
            yield f"The baseline lists {count(entries_gone, 'finding')} now gone: run {self._flag('update-baseline')}"

    def _cleared(self) -> Iterator[str]:
        if cleared := self.results.cleared:
            yield f"Cleared: {count(len(cleared), 'static finding')} whose tensor went through its use on a GPU"
            yield from self._listed(
                [f"{shown(found.file)}:{found.line}: {self._cut(found.message)}" for found in cleared]
            )

    def _fixes(self) -> Iterator[str]:
        settings = self.settings
        fixes = [finding.fix for outcome in self.outcomes for finding in outcome.findings if finding.fix]
        safe = sum(fix.safe for fix in fixes)
        has_tried = settings.fix or settings.diff
        if safe and not has_tried:
            yield f"{safe} can be fixed with {self._flag('fix')}"
        if len(fixes) > safe and not (has_tried and settings.unsafe_fixes):
            yield f"{len(fixes) - safe} can be fixed with {self._flag('fix')} {self._flag('unsafe-fixes')}"

    def _fixes_to_prove(self) -> Iterator[str]:
        findings = [finding for outcome in self.outcomes for finding in outcome.findings]
        seen = sum(bool(finding.fix or finding.other_fixes) for finding in findings if finding.confidence == "seen")
        if seen and not (self.settings.fix or self.settings.diff):
            yield f"{seen} may be fixed with `devtypes audit --fix`, which keeps the fixes that it can prove"

    def _coverage(self, coverage: Coverage) -> Iterator[str]:
        parts = []
        if self.results.engine == "audit":
            states = [standing.state for functions in states_of(self.results).values() for standing in functions]
            if states:
                parts.append(f"{states.count('ran')} of {count(len(states), 'function')} with tensor code")
        elif coverage.functions:
            parts.append(f"{coverage.functions_run} of {count(coverage.functions, 'function')}")
        if coverage.lines:
            parts.append(
                f"{coverage.lines_run} of {count(coverage.lines, 'line')} that {_make_or_move(coverage.lines)}"
            )
        has_findings = any(outcome.findings for outcome in self.results.outcomes)
        if coverage.is_empty and not has_findings and self.results.advice:
            is_said_as_error = not self.results.ran_on_gpu and self.coverage_failure() is not None
            if not is_said_as_error:
                yield f"devtypes: warning: {self._nothing_ran()}"
        elif parts:
            yield f"Ran on a GPU: {', '.join(parts)}"

    def _states(self) -> Iterator[str]:
        """Yield the functions that handle tensors and did not run on a GPU, each with the reason."""
        functions = [standing for in_file in states_of(self.results).values() for standing in in_file]
        for state, heading in (("read", "Only read"), ("unchecked", "Not checked")):
            # Those that make or move tensors are where the bugs are.
            found = [standing for standing in functions if standing.state == state]
            found.sort(key=lambda standing: not standing.function.places_tensors)
            if found:
                yield f"{heading}: {len(found)} of {count(len(functions), 'function')} with tensor code"
                yield from self._listed(
                    [f"{standing.function.label}: {self._cut(standing.reason)}" for standing in found]
                )

    def _cut(self, reason: str) -> str:
        is_long = len(reason) > _LONGEST_REASON and not self.settings.verbose
        return printable(f"{reason[:_LONGEST_REASON]}..." if is_long else reason)

    def _missed(self, coverage: Coverage) -> Iterator[str]:
        if missed := sorted(coverage.missed, key=lambda function: function.ran_on_cpu):
            yield f"Not checked: {count(len(missed), 'function')} that {_make_or_move(len(missed))} never ran on a GPU"
            yield from self._listed(
                [
                    f"{function.label} (ran on the CPU only)" if function.ran_on_cpu else function.label
                    for function in missed
                ]
            )

    def _nothing_ran(self) -> str:
        advice = "" if self.results.unfinished else self.results.advice
        return f"none of your code ran on a GPU, so none of it was checked. {advice}".strip()

    def _not_checked(self) -> Iterator[str]:
        if not_checked := sorted(self.results.not_checked):
            yield f"Not checked: {count(len(not_checked), 'case')} that devtypes could not run"
            yield from self._listed([printable(f"{subject.subject}: {subject.reason}") for subject in not_checked])
        if left_out := sorted(self.results.left_out.items()):
            reasons = Counter(reason for _, reason in left_out)
            counts = ", ".join(f"{number} {reason}" for reason, number in sorted(reasons.items()))
            heading = f"Left out: {count(len(left_out), 'path')} ({counts})"
            if self.settings.verbose:
                yield heading
                yield from (f"  {shown(path)}: {reason}" for path, reason in left_out)
            else:
                yield f"{heading}, which {self._flag('verbose')} lists"

    def _side_effects(self) -> Iterator[str]:
        if protected := sorted(self.results.protected):
            advice = f"{self._flag('allow-writes')} lets such writes happen"
            yield f"Protected: {count(len(protected), 'file')} that the code would have touched; {advice}"
            yield from self._listed([f"{shown(file.path)}: not {file.change}" for file in protected])
        if refused := sorted(self.results.refused):
            yield f"Refused: {count(len(refused), 'side effect')}"
            yield from self._listed([printable(side_effect) for side_effect in refused])

    def _listed(self, items: Sequence[str]) -> Iterator[str]:
        """Yield the first few items, indented, or under --verbose all of them."""
        listed = items if self.settings.verbose else items[:_MOST_LISTED]
        yield from (f"  {item}" for item in listed)
        if len(listed) < len(items):
            yield f"  and {len(items) - len(listed)} more, which {self._flag('verbose')} lists"

    def _flag(self, name: str) -> str:
        return flag_of(self.command, name)


def _make_or_move(number: int) -> str:
    return "makes or moves tensors" if number == 1 else "make or move tensors"
