// Starts `devtypes server`, and registers the commands.

const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");
const { diagnosticsOf, runAudit } = require("./audit");
const { DEVTYPES, findPython, pythonEnvironments } = require("./python");

let client;
let output;
/** The findings of the last audit. */
let audited;
/** The server's latest diagnostics, by the URI of their document. */
const published = new Map();
/** The end of the last restart. Restarts must not overlap. */
let restarted = Promise.resolve();
let isAuditing = false;

/** Return the folder of the file that is being edited, or else the first one. */
function currentFolder() {
  const uri = vscode.window.activeTextEditor?.document.uri;
  return (uri && vscode.workspace.getWorkspaceFolder(uri)) ?? vscode.workspace.workspaceFolders?.[0];
}

/** Show the server's diagnostics of a document, apart from those that the audit shows too. */
function showServerDiagnostics(uri) {
  const isAudited = (ours) =>
    audited.get(uri)?.some((theirs) => theirs.code === ours.code && theirs.range.start.line === ours.range.start.line);
  client?.diagnostics?.set(uri, published.get(uri.toString())?.filter((ours) => !isAudited(ours)));
}

const editedDuringAudit = new Set();

function setAudited(entries) {
  audited.clear();
  audited.set(entries);
  for (const uri of published.keys()) showServerDiagnostics(vscode.Uri.parse(uri));
}

async function startServer() {
  await Promise.resolve(deactivate()).catch((error) => output.appendLine(error.message));
  const python = await findPython(currentFolder(), ["devtypes", "pygls"]);
  output.appendLine(`Starting the server with ${python}`);
  const handleDiagnostics = (uri, diagnostics) => {
    published.set(uri.toString(), diagnostics);
    showServerDiagnostics(uri);
  };
  client = new LanguageClient(
    "devtypes",
    { command: python, args: [...DEVTYPES, "server"] },
    {
      documentSelector: ["file", "untitled", "vscode-notebook-cell"].map((scheme) => ({ scheme, language: "python" })),
      outputChannel: output,
      middleware: { handleDiagnostics },
    },
  );
  await client.start();
}

function restart() {
  restarted = restarted.then(startServer).catch(complain);
}

function complain(error) {
  output.appendLine(error.message);
  vscode.window.showErrorMessage(`devtypes: ${error.message}`);
}

async function audit() {
  const folder = currentFolder();
  if (!folder) throw new Error("Open a folder to audit it.");
  await vscode.workspace.saveAll(false);
  const progress = { location: vscode.ProgressLocation.Notification, title: `Auditing ${folder.name}`, cancellable: true };
  editedDuringAudit.clear();
  const { status, findings, isCancelled } = await vscode.window.withProgress(progress, async (_, cancellation) => ({
    ...(await runAudit(folder, output, cancellation)),
    isCancelled: cancellation.isCancellationRequested,
  }));
  if (isCancelled) return;
  const entries = await diagnosticsOf(folder, findings);
  setAudited(entries.filter(([uri]) => !editedDuringAudit.has(uri.toString())));
  const count = `${findings.length} finding${findings.length === 1 ? "" : "s"}`;
  if (status === 0 || (status === 1 && findings.length)) {
    vscode.window.showInformationMessage(`devtypes: the audit has ${count}.`);
    if (findings.length) vscode.commands.executeCommand("workbench.actions.view.problems");
  } else {
    vscode.window.showWarningMessage(`devtypes: the audit could not check everything (${count}). See the output.`);
    output.show(true);
  }
}

async function auditUnlessRunning() {
  if (isAuditing) return;
  isAuditing = true;
  await audit().catch(complain);
  isAuditing = false;
}

/** Drop the audit's findings in a document that is edited, since they are about the text as it was. */
function forgetAudited({ document, contentChanges }) {
  if (contentChanges.length && isAuditing) editedDuringAudit.add(document.uri.toString());
  if (contentChanges.length && audited.has(document.uri)) {
    audited.delete(document.uri);
    showServerDiagnostics(document.uri);
  }
}

async function activate(context) {
  output = vscode.window.createOutputChannel("devtypes");
  audited = vscode.languages.createDiagnosticCollection("devtypes audit");
  context.subscriptions.push(
    output,
    audited,
    vscode.commands.registerCommand("devtypes.audit", auditUnlessRunning),
    vscode.commands.registerCommand("devtypes.clearAudit", () => setAudited([])),
    vscode.commands.registerCommand("devtypes.restart", restart),
    vscode.workspace.onDidChangeTextDocument(forgetAudited),
    vscode.workspace.onDidChangeConfiguration((event) => event.affectsConfiguration("devtypes.interpreter") && restart()),
  );
  restart();
  (await pythonEnvironments())?.onDidChangeActiveEnvironmentPath(restart, undefined, context.subscriptions);
}

async function deactivate() {
  const running = client;
  client = undefined;
  published.clear();
  if (running?.isRunning()) await running.stop();
}

module.exports = { activate, deactivate };
