import json
from pathlib import Path

import yaml

WORKFLOW = Path(__file__).parents[2] / "examples/github-workflow.yml"


def test_its_audit_writes_what_it_uploads(workspace):
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["devices"]["steps"]
    workspace.write_faulty()
    statuses = [workspace.run("sh", "-c", step["run"]).returncode for step in steps if "name" in step]
    logs = [step["with"]["sarif_file"] for step in steps if "upload-sarif" in step.get("uses", "")]
    results = [json.loads((workspace.root / log).read_text())["runs"][0]["results"] for log in logs]
    assert statuses == [1]
    assert [[each["ruleId"] for each in found] for found in results] == [["device-mismatch"]]
    assert (workspace.root / steps[-1]["with"]["path"] / "index.html").exists()
