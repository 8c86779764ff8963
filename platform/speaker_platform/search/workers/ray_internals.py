"""The private parts of Ray that starting it relies on. tests/search/test_no_outside_calls.py guards them."""

from contextlib import AbstractContextManager
from unittest import mock


def without_dashboard_process() -> AbstractContextManager[object]:
    """Keeps `ray.init` from starting the dashboard's process.

    `include_dashboard=False` still starts it, for usage statistics alone. Even with those switched off, it asks the
    metadata addresses of three clouds where it is running. No public option prevents that.
    """
    from ray._private.node import Node

    return mock.patch.object(Node, "start_api_server")
