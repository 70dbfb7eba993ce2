"""A scenario that is written once serves both the probe and lifted tests."""

import json
import sys

NET = """
    import torch

    calls = []

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(4))

        def forward(self, x):
            calls.append([self.weight.device.type, x.device.type])
            return x

    def refuse(x):
        raise KeyError(x.device.type)

    def mix_and_refuse(x):
        raise KeyError((x + torch.ones(4)).device.type)
"""
PROGRAM = """
    import contextlib, json, pathlib, torch
    from devtypes import simulate
    from devtypes._diagnostics.journal import Journal
    from devtypes._scenarios.lifting.session import lifting
    from devtypes._scenarios.probing import controls, trials
    from devtypes._scenarios.probing.examples.call_sites import CallSites
    from devtypes._scenarios.probing.examples.store import Examples
    from devtypes._scenarios.probing.reading.callees import Callee
    from devtypes._scenarios.probing.reading.classes import Classes
    from devtypes._scenarios.probing.search.candidates import Candidates
    from devtypes._scenarios.probing.search.knowledge import Knowledge
    from devtypes._scenarios.probing.search.making import Placing
    from devtypes._scenarios.scenario import Scenario, Use

    def arrange(subject, use):
        if subject.is_constructor:
            subject.build_for(use.device)
        else:
            subject.move_owner(use.device)
            subject.place_arguments(torch.device("cpu"))

    scenario, seen = Scenario("inputs-on-cpu", arrange, lambda subject: [0]), {}
    with lifting("cuda", 1, lambda name, path: name == "net", Journal(pathlib.Path()), False) as (lifter, _):
        import net
        for function in (net.refuse, net.mix_and_refuse):
            with contextlib.suppress(KeyError):
                function(torch.ones(4))
        seen["errors"] = [[e.subject.name, e.error.args[0], e.follows_fault] for e in lifter.runner.errors]
        lifter.start_run(Use(scenario, lifter.runner.use.device), {})
        net.Net()(torch.ones(4))
        seen["tests"] = net.calls.pop()
    with simulate():
        setup = trials.Setup({}, Placing(controls.spare_gpu()), 0, scenario=scenario)
        callee = Callee(pathlib.Path(net.__file__), 1, "Net", "module", net.Net, "forward")
        trials.run(Candidates(callee, Knowledge([net.__file__], CallSites([], []), Classes([]), Examples())), setup)
        seen["probe"] = net.calls.pop()
    print(json.dumps(seen))
"""


def test_a_new_scenario_places_the_subjects_of_both_sources(workspace):
    workspace.write("net.py", NET)
    workspace.write("program.py", PROGRAM)
    done = workspace.run(sys.executable, "program.py")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {
        "errors": [["refuse", "cuda", False], ["mix_and_refuse", "cuda", True]],
        "tests": ["cuda", "cpu"],
        "probe": ["cuda", "cpu"],
    }
