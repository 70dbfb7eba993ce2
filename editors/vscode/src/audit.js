// Runs `devtypes audit`, and turns its findings into diagnostics.

const { spawn } = require("node:child_process");
const path = require("node:path");
const vscode = require("vscode");
const { DEVTYPES, IS_WINDOWS, findPython } = require("./python");

const SEVERITIES = { likely: vscode.DiagnosticSeverity.Warning, possible: vscode.DiagnosticSeverity.Information };

/** Run the audit of a folder, and return its exit status and its findings. What it says for people goes to `output`. */
async function runAudit(folder, output, cancellation) {
  const python = await findPython(folder, ["devtypes"]);
  const more = vscode.workspace.getConfiguration("devtypes", folder).get("auditArguments");
  const words = [...DEVTYPES, "audit", "--format", "json", ...more];
  output.appendLine(`> ${python} ${words.join(" ")}`);
  const env = { ...process.env, PYTHONIOENCODING: "utf-8" };
  const child = spawn(python, words, { cwd: folder.uri.fsPath, env, stdio: ["ignore", "pipe", "pipe"] });
  cancellation.onCancellationRequested(() =>
    IS_WINDOWS ? spawn("taskkill", ["/pid", String(child.pid), "/t", "/f"]) : child.kill(),
  );
  let report = "";
  child.stdout.setEncoding("utf8").on("data", (text) => (report += text));
  child.stderr.setEncoding("utf8").on("data", (text) => output.append(text));
  const status = await new Promise((resolve, reject) => child.on("close", resolve).on("error", reject));
  const rows = report.split("\n").filter((line) => line.startsWith('{"file"'));
  return { status, findings: rows.map((line) => JSON.parse(line)) };
}

/** Return the editor's location of a finding or a note, whose lines and columns count characters from 1. */
async function locate(folder, place) {
  const uri = vscode.Uri.file(path.resolve(folder.uri.fsPath, place.file));
  const document = place.cell
    ? (await vscode.workspace.openNotebookDocument(uri)).cellAt(place.cell - 1).document
    : await vscode.workspace.openTextDocument(uri);
  const position = (line, column) => {
    const { text, lineNumber } = document.lineAt(Math.min(line, document.lineCount) - 1);
    return new vscode.Position(lineNumber, [...text].slice(0, column - 1).join("").length);
  };
  const end = position(place.end_line ?? place.line, place.end_column ?? Infinity);
  return new vscode.Location(document.uri, new vscode.Range(position(place.line, place.column ?? 1), end));
}

/** Return the entries for a DiagnosticCollection that show some findings. */
async function diagnosticsOf(folder, findings) {
  const entries = [];
  for (const finding of findings) {
    // Its file may have been renamed or deleted during the audit.
    const place = await locate(folder, finding).catch(() => undefined);
    if (!place) continue;
    const { uri, range } = place;
    const diagnostic = new vscode.Diagnostic(range, finding.message, SEVERITIES[finding.confidence]);
    Object.assign(diagnostic, { source: "devtypes audit", code: finding.code, relatedInformation: [] });
    for (const note of finding.related) {
      // A note may be about generated code, which has no file.
      const location = await locate(folder, note).catch(() => new vscode.Location(uri, range));
      diagnostic.relatedInformation.push(new vscode.DiagnosticRelatedInformation(location, note.message));
    }
    entries.push([uri, [diagnostic]]);
  }
  return entries;
}

module.exports = { diagnosticsOf, runAudit };
