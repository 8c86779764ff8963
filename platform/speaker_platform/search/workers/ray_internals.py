"""The private parts of Ray that starting it and running Tune rely on. tests/test_private_apis.py guards them."""

from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

_USAGE_MODULE = "UsageStatsHead"
_MODULES_OPTION = "--modules-to-load"


def without_dashboard_process() -> AbstractContextManager[object]:
    """Keeps `ray.init` from starting the dashboard's process.

    `include_dashboard=False` still starts it, for usage statistics alone. Even with those switched off, it asks the
    metadata addresses of three clouds where it is running. No public option prevents that.
    """
    from ray._private.node import Node

    return mock.patch.object(Node, "start_api_server")


def without_usage_reports() -> AbstractContextManager[object]:
    """Keeps the dashboard, which jobs need, but leaves out its module for usage statistics.

    On a head started by `ray start`, that module also posts a report to say that reports are switched off.
    """
    from ray._private import services
    from ray._private.node import Node
    from ray._private.ray_constants import PROCESS_TYPE_DASHBOARD

    start_dashboard, start_process = Node.start_api_server, services.start_ray_process

    def start_process_without_module(command: list[str], process_type: str, *arguments: Any, **options: Any) -> Any:
        if process_type == PROCESS_TYPE_DASHBOARD:
            command = [*command, f"{_MODULES_OPTION}={','.join(_dashboard_modules() - {_USAGE_MODULE})}"]
        return start_process(command, process_type, *arguments, **options)

    def start_dashboard_if_wanted(node: Node, *, include_dashboard: bool | None, **options: Any) -> None:
        if include_dashboard is not False:
            with mock.patch.object(services, "start_ray_process", start_process_without_module):
                start_dashboard(node, include_dashboard=include_dashboard, **options)

    return mock.patch.object(Node, "start_api_server", start_dashboard_if_wanted)


def _dashboard_modules() -> set[str]:
    from ray.dashboard.subprocesses.module import SubprocessModule
    from ray.dashboard.utils import DashboardHeadModule, get_all_modules

    return {module.__name__ for kind in (DashboardHeadModule, SubprocessModule) for module in get_all_modules(kind)}


def run_ray_command(words: list[str]) -> None:
    """Ray's command line, in this process. It ends the process."""
    from ray.scripts.scripts import cli

    cli.main(words, prog_name="ray")


def is_any_trial_waiting_for_an_actor(tune_controller: Any) -> bool:
    from ray.tune.experiment import Trial

    return any(trial.status == Trial.PENDING for trial in tune_controller.get_live_trials())
