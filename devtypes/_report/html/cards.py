"""Show one finding as the path from where its tensor was made to where it failed, with its fix as a diff."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from xml.etree.ElementTree import Element

from devtypes._core.sources import Source
from devtypes._diagnostics.finding import Finding, Fix
from devtypes._report.html.markup import ColoredSource, tag

_FAILS_HERE = re.compile(r"meets|is used|is given to|is drawn from|is returned|is passed to|library moves")
"""The notes that mark the end of a tensor's path."""


def card(finding: Finding, source_of: Callable[[str], ColoredSource], link: Callable[[str, int], Element]) -> Element:
    """Return the HTML card that shows one finding. `link` gives the name of a line, as a link if it has a page."""
    own = finding.file, finding.line
    notes: dict[tuple[str, int], list[str]] = defaultdict(list)
    for note in finding.related:
        notes[note.file, note.line].append(note.message)
    remarks = notes.pop(own, [])
    uses = [place for place, messages in notes.items() if any(map(_FAILS_HERE.search, messages))]
    between = [place for place in notes if place not in uses]
    # A finding with no use of its own is on the line that fails, and its other notes lead up to that.
    is_origin = bool(uses) or any(map(_FAILS_HERE.search, remarks))
    path = [own, *between, *uses] if is_origin else [*between, own]
    notes[own] = ["the line to change"]
    steps = (
        tag(
            "li.own" if place == own else "li",
            tag("div.where", link(*place), " ", "; ".join(notes[place])),
            source_of(place[0]).line(place[1], is_stripped=True),
        )
        for place in path
    )
    facts = [finding.code, *([f"found by {', '.join(finding.engines)}"] if finding.engines else [])]
    return tag(
        f"article.{finding.confidence}",
        tag("h3", tag("span.badge", finding.confidence), " ", finding.message),
        tag("p.quiet", " · ".join(facts)),
        tag("ol.path", steps),
        tag("ul.remarks", (tag("li", remark) for remark in remarks)) if remarks else None,
        tag("div.diff", _diff(finding.fix, source_of(finding.file).source)) if finding.fix else None,
        tag("details", tag("summary", "Show it again"), tag("pre", finding.reproduce)) if finding.reproduce else None,
    )


def _diff(fix: Fix, source: Source) -> Iterator[Element]:
    """Yield each line that a fix edits, before and after. No edit adds or removes a line."""
    for number in sorted({edit.line for edit in fix.edits if edit.line <= len(source.lines)}):
        old = new = source.lines[number - 1].encode("utf-8", "replace")
        for edit in sorted((edit for edit in fix.edits if edit.line == number), reverse=True):
            new = new[: edit.offset] + edit.text.encode() + new[edit.end_offset :]
        yield tag("del", "- ", old.decode(errors="replace").strip())
        yield tag("ins", "+ ", new.decode(errors="replace").strip())
