"""How long an editor waits for diagnostics after an edit, beside `ast.parse` of the whole package.

Usage: python -m benchmarks.editing DIRECTORY [--edits N] [--by-function]

pygls's client drives `devtypes server`. Each edit opens a file, adds a statement to one of its functions, and waits
for that version's diagnostics. The five files before it stay open. Files are drawn alike, or with --by-function in
proportion to their functions, which favours the large ones.
"""

import argparse
import asyncio
import os
import random
import statistics
import sys
import time
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient

from benchmarks.static_analysis import PARSE, functions_of, seconds, with_line

PAUSE = 0.1
"""Between one keystroke's diagnostics and the next keystroke."""


async def latencies(package: Path, count: int, by_function: bool) -> list[tuple[float, str]]:
    client, published = LanguageClient("benchmark", "1"), asyncio.Queue[types.PublishDiagnosticsParams]()
    client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: published.put_nowait(params))
    await client.start_io(sys.executable, "-m", "devtypes", "server")
    await client.initialize_async(types.InitializeParams(types.ClientCapabilities(), root_uri=package.parent.as_uri()))
    client.initialized(types.InitializedParams())

    async def diagnostics(version: int) -> None:
        while (params := await published.get()).version != version:
            pass
        if any(each.message.startswith("cannot check") for each in params.diagnostics):
            sys.exit(f"{params.uri}: {params.diagnostics[0].message}")

    sizes = {path: len(functions_of(path.read_text())) for path in sorted(package.rglob("*.py"))}
    chance, opened, times = random.Random(0), list[str](), []
    weights = [size if by_function else bool(size) for size in sizes.values()]
    for number, path in enumerate(chance.choices(list(sizes), weights, k=count)):
        uri, text = path.as_uri(), path.read_text()
        for old in [each for each in opened if each == uri or each not in opened[-5:]]:
            opened.remove(old)
            client.text_document_did_close(types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(old)))
        opened.append(uri)
        item = types.TextDocumentItem(uri, "python", 2 * number, text)
        client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        await diagnostics(2 * number)
        change = types.TextDocumentContentChangeWholeDocument(
            with_line(text, chance.choice(functions_of(text)), "a = 1")
        )
        await asyncio.sleep(PAUSE)
        start, named = time.perf_counter(), types.VersionedTextDocumentIdentifier(2 * number + 1, uri)
        client.text_document_did_change(types.DidChangeTextDocumentParams(named, [change]))
        await diagnostics(named.version)
        times.append((time.perf_counter() - start, path.name))
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()
    return sorted(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("package", type=Path, metavar="DIRECTORY")
    parser.add_argument("--edits", type=int, default=200)
    parser.add_argument("--by-function", action="store_true")
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    package = options.package.resolve()
    before = seconds(package.parent, "-c", PARSE, package.name)
    times = asyncio.run(latencies(package, options.edits, options.by_function))
    parse = min(before, seconds(package.parent, "-c", PARSE, package.name))
    print(f"{'ast.parse':16} {parse * 1000:6.0f} ms")
    median, high = statistics.median(taken for taken, _ in times), times[len(times) * 95 // 100 - 1][0]
    for title, taken in (("median", median), ("95th percentile", high), (times[-1][1], times[-1][0])):
        print(f"{title:16} {taken * 1000:6.0f} ms {taken / parse:6.2f}x")
    print(f"{sum(taken < parse / 5 for taken, _ in times) / len(times):.1%} of edits took under a fifth of the parse")


if __name__ == "__main__":
    main()
