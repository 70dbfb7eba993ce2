"""Run a script that the `scripts` setting names, as `devtypes run --keep-going --max-batches 2` does."""

import shlex
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from devtypes._audit.children import Child
from devtypes._audit.progress import Progress
from devtypes._audit.staging import Stage
from devtypes._audit.testing import flags_for
from devtypes._core.settings import Settings
from devtypes._diagnostics.display import printable
from devtypes._report import saved
from devtypes._report.results import Results


def run_script(
    words: Sequence[str],
    settings: Settings,
    work: Path,
    progress: Progress,
    stage: Stage | None = None,
    has_gpus: bool = True,
) -> Results:
    """Run a script and return its results. On a `stage`, it needs no scratch folder of its own."""
    folder, script = Path(tempfile.mkdtemp(prefix="script-", dir=work)), shlex.join(words)
    accelerator = [f"--accelerator={settings.accelerator}"] if settings.accelerator else []
    command = ["devtypes", "run", *accelerator, "--keep-going", "--max-batches", "2"]
    program = list(words) if words[0] == "-m" else ["--", *words]
    # The baseline is the audit's to apply, so this command gets one of its own.
    flags = [f"--save={folder / 'results'}", f"--baseline={folder / 'baseline'}", *flags_for("run", settings)]
    if not has_gpus:
        flags.append("--gpus=0")
    if settings.allow_writes or stage is not None:
        flags.append("--allow-writes")
    child = Child([sys.executable, "-m", *command, *flags, *program], folder, settings.root, stage=stage)
    try:
        child.wait(lambda: progress.update(""))
    finally:
        child.stop()
    try:
        (results,) = saved.load(folder / "results", settings, stage.contents if stage else None)
    except saved.SavedResultsError:
        cause = child.last_words().removeprefix("devtypes: ")
        return Results("run", errors=[printable(f'devtypes: error: the script "{script}" could not run: {cause}')])
    cause = child.last_words(ignored="devtypes: ")
    results.unfinished = [f'in the script "{script}", {reason}: {cause}' for reason in results.unfinished]
    results.details, results.advice = [], ""
    if not results.ran_on_gpu and not results.unfinished:
        results.details = [printable(f'devtypes: warning: the script "{script}" ran nothing on a GPU')]
    reproduce = shlex.join([*command, *program])
    for outcome in results.outcomes:
        outcome.findings = [
            replace(finding, reproduce=reproduce) if finding.confidence == "seen" else finding
            for finding in outcome.findings
        ]
    return results
