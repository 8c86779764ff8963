"""What one round of preparation may run on."""

from dataclasses import dataclass

from speaker_platform.autoscaling import MachineWait


@dataclass(frozen=True)
class Resources:
    """At most `cpus` cores, or all that are up. With `gpus`, that many are asked for and run the encoders."""

    cpus: int | None
    gpus: int
    # For the machines that the work needs, if none is up.
    wait: MachineWait
