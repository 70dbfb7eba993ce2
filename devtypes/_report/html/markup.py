"""Build pages as trees of elements, so that users' text is always escaped, and colour Python source."""

import io
import keyword
import tokenize
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from importlib import resources
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from devtypes._core.sources import Source
from devtypes._report.html.folder import FIRST_LINE

Content = Element | str | None
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLES = {"COMMENT": "comment", "STRING": "string", "FSTRING_MIDDLE": "string", "NUMBER": "number"}


def tag(name: str, /, *content: Content | Iterable[Content], **attributes: str) -> Element:
    """Return an HTML element with this content. `name` may end in CSS classes, as "td.number" does."""
    kind, *classes = name.split(".")
    element = Element(kind, attributes | ({"class": " ".join(classes)} if classes else {}))
    for group in content:
        for item in [group] if group is None or isinstance(group, Element | str) else group:
            if isinstance(item, Element):
                element.append(item)
            elif item and len(element):
                element[-1].tail = (element[-1].tail or "") + item
            elif item:
                element.text = (element.text or "") + item
    return element


def page(title: str, *content: Content | Iterable[Content]) -> str:
    """Return a whole HTML page. It holds its own style, and its security policy lets it load and run nothing."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", resources.files("devtypes._report.html").joinpath("style.css").read_text("utf-8")),
    )
    tree = tag("html", head, tag("body", tag("main", *content)), lang="en")
    return f"{FIRST_LINE}{ElementTree.tostring(tree, 'unicode', method='html')}\n"


class ColoredSource:
    """A file's lines, with their keywords, strings, numbers and comments marked."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._spans: dict[int, list[tuple[int, int | None, str]]] = defaultdict(list)
        with suppress(tokenize.TokenError, SyntaxError, ValueError, SystemError):
            for token in tokenize.generate_tokens(io.StringIO(source.text).readline):
                is_keyword = token.type == tokenize.NAME and keyword.iskeyword(token.string)
                if style := "keyword" if is_keyword else _STYLES.get(tokenize.tok_name[token.type]):
                    (first, start), (last, end) = token.start, token.end
                    for number in range(first, last + 1):
                        span = start if number == first else 0, end if number == last else None, style
                        self._spans[number].append(span)

    def line(self, number: int, is_stripped: bool = False) -> Element:
        """Return one line as an element, which is empty if the file has no such line."""
        text = self.source.lines[number - 1] if 0 < number <= len(self.source.lines) else ""
        done = len(text) - len(text.lstrip()) if is_stripped else 0
        parts: list[Content] = []
        for start, end, style in self._spans[number]:
            parts += [text[done:start], tag(f"span.{style}", text[max(start, done) : end])]
            done = len(text) if end is None else end
        return tag("code", parts, text[done:])
