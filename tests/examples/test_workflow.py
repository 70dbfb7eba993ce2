import json
from pathlib import Path

import yaml

WORKFLOW = Path(__file__).parents[2] / "examples/github-workflow.yml"


def test_its_checks_write_the_logs_that_it_uploads(workspace):
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["devices"]["steps"]
    workspace.write_faulty()
    workspace.write("test_net.py", "import net, torch\ndef test_shift():\n    net.shift(torch.ones(3))\n")
    statuses = [workspace.run("sh", "-c", step["run"]).returncode for step in steps if "name" in step]
    logs = [step["with"]["sarif_file"] for step in steps if "upload-sarif" in step.get("uses", "")]
    results = [json.loads((workspace.root / log).read_text())["runs"][0]["results"] for log in logs]
    assert statuses == [1, 1]
    assert [[each["ruleId"] for each in found] for found in results] == [["device-mismatch"]] * 2
