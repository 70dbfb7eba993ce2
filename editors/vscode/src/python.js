// Finds the Python environment in which devtypes is installed.

const { execFile } = require("node:child_process");
const path = require("node:path");
const vscode = require("vscode");

const IS_WINDOWS = process.platform === "win32";
// With -P, a file of the project cannot stand in for a module that devtypes imports.
const DEVTYPES = ["-P", "-m", "devtypes"];

/** Return the Python extension's list of environments, or undefined if that extension is absent. */
async function pythonEnvironments() {
  const extension = vscode.extensions.getExtension("ms-python.python");
  return (await extension?.activate())?.environments;
}

/** Return the places where an environment may keep its interpreter. conda's is at the top on Windows. */
function interpretersIn(environment) {
  const names = IS_WINDOWS ? ["Scripts/python.exe", "python.exe"] : ["bin/python"];
  return names.map((name) => path.join(environment, name));
}

/** Return the interpreters that may belong to a workspace folder, the likeliest first. */
async function candidates(folder) {
  const root = folder?.uri.fsPath;
  const chosen = vscode.workspace.getConfiguration("devtypes", folder).get("interpreter");
  if (chosen) {
    const expanded = chosen.replaceAll("${workspaceFolder}", root ?? ".");
    return [path.basename(expanded) === expanded ? expanded : path.resolve(root ?? ".", expanded)];
  }
  const environments = await pythonEnvironments();
  const selected = await environments?.resolveEnvironment(environments.getActiveEnvironmentPath(folder));
  const own = root ? [".venv", "venv", "env"].map((name) => path.join(root, name)) : [];
  const activated = [process.env.VIRTUAL_ENV, process.env.CONDA_PREFIX].filter(Boolean);
  const found = [selected?.executable.uri?.fsPath, ...[...own, ...activated].flatMap(interpretersIn)];
  return [...new Set([...found.filter(Boolean), "python3", "python"])];
}

/** Return the first interpreter for a folder that can import all the modules, or throw an error for the user. */
async function findPython(folder, modules) {
  const tried = [];
  for (const python of await candidates(folder)) {
    const error = await new Promise((resolve) =>
      execFile(python, ["-P", "-c", `import ${modules.join(", ")}`], { timeout: 60_000 }, resolve),
    );
    if (!error) return python;
    if (error.code !== "ENOENT") tried.push(python);
  }
  const where = tried.length ? `Not all of ${modules.join(", ")} are installed in ${tried.join(", ")}` : "No Python was found";
  throw new Error(`${where}. Install devtypes with its extra "server", or set devtypes.interpreter.`);
}

module.exports = { DEVTYPES, IS_WINDOWS, findPython, pythonEnvironments };
