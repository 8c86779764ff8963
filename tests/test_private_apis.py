"""What the project uses of libraries beyond their public APIs. An upgrade that changes any of it must fail here.

Ray Data, the autoscaler and the node providers have their guards in tests/preparation and tests/cluster.
"""

import ast
import inspect
import re
from pathlib import Path

from speaker_platform.cli.main import parse
from speaker_platform.cluster.ray_commands import forget_listed_machines
from speaker_platform.search.workers import ray_internals

ROOT = Path(__file__).parents[1]
ADAPTERS = {
    "autoscaler_reports.py",
    "cluster/aws/provider.py",
    "cluster/own_machines.py",
    "cluster/ray_commands.py",
    "preparation/ray_data.py",
    "search/workers/ray_internals.py",
}


def imports_private_name(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                if re.search(r"\._[A-Za-z]", f"{getattr(node, 'module', '')}.{alias.name}"):
                    return True
    return False


def test_only_the_adapters_import_private_names():
    packages = (ROOT / "platform/speaker_platform", ROOT / "trainers/speaker_trainers")
    found = {str(path.relative_to(top)) for top in packages for path in top.rglob("*.py") if imports_private_name(path)}
    assert found == ADAPTERS


def test_ray_still_starts_its_dashboard_where_that_is_intercepted():
    import ray
    from ray._private import services
    from ray._private.node import Node

    assert "self.start_api_server(" in inspect.getsource(Node.start_head_processes)
    assert "include_dashboard" in inspect.signature(Node.start_api_server).parameters
    assert list(inspect.signature(services.start_ray_process).parameters)[:2] == ["command", "process_type"]
    dashboard = Path(ray.__file__).with_name("dashboard")
    assert f'"{ray_internals._MODULES_OPTION}"' in (dashboard / "dashboard.py").read_text()
    usage_module = dashboard / "modules/usage_stats/usage_stats_head.py"
    assert f"class {ray_internals._USAGE_MODULE}(" in usage_module.read_text()


def test_tune_still_tells_whether_a_trial_waits_for_an_actor():
    from ray.tune.execution.tune_controller import TuneController
    from ray.tune.experiment import Trial

    # Making a controller in the usual way would start Ray.
    controller, trial = TuneController.__new__(TuneController), Trial("relay", stub=True)
    controller._live_trials = {trial}
    assert ray_internals.is_any_trial_waiting_for_an_actor(controller)
    trial.set_status(Trial.RUNNING)
    assert not ray_internals.is_any_trial_waiting_for_an_actor(controller)


def test_ray_still_keeps_the_state_of_listed_machines_where_it_is_removed(tmp_path, monkeypatch):
    from ray.autoscaler._private.local.node_provider import LocalNodeProvider

    def start():
        return LocalNodeProvider({"head_ip": "127.0.0.1", "worker_ips": []}, "lab")

    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    machines = start()
    machines.create_node({}, {"ray-node-type": "head"}, 1)
    assert start().non_terminated_nodes({}) == ["127.0.0.1"]
    forget_listed_machines("lab")
    assert start().non_terminated_nodes({}) == []


def test_argparse_still_lists_a_commands_options_and_inner_commands():
    assert parse(["search", "demo", "--upload"]).upload
    assert parse(["models", "unpin", "demo", "--local"]).local
