"""What Ray's autoscaler says about the machines that it starts.

Ray has no public interface for this. tests/cluster/test_autoscaling.py guards the private parts that are used here.
"""

import json
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Report:
    """The state of the autoscaler's work."""

    # Machines that are being launched or set up.
    starting: int = 0
    # Why machines did not come, a sentence for each failure, the latest last.
    failures: tuple[str, ...] = ()


class AutoscalerReports:
    """Reads the joined cluster's autoscaler. Failures from before this object was made are left out."""

    def __init__(self) -> None:
        self._since = int(time.time())

    def read(self) -> Report:
        from ray._private.ray_constants import DEBUG_AUTOSCALING_ERROR, DEBUG_AUTOSCALING_STATUS
        from ray.experimental.internal_kv import _internal_kv_get

        if crash := _internal_kv_get(DEBUG_AUTOSCALING_ERROR):
            return Report(failures=(f"Ray's autoscaler has ended: {crash.decode().strip().splitlines()[-1]}",))
        summary = json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}").get("autoscaler_report")
        if summary is None:
            return Report()
        failures = [
            "a worker of type {} cannot be launched: {category}: {description}".format(
                node_type, **record["unavailable_node_information"]
            )
            for node_type, record in summary["node_availability_summary"]["node_availabilities"].items()
            if not record["is_available"] and record["last_checked_timestamp"] >= self._since
        ]
        return Report(len(summary["pending_nodes"]), tuple(failures))
