"""What differs between the kinds of cluster that gameyard runs on."""

from gameyard.cloud.autopilot import Autopilot
from gameyard.cloud.generic import Generic
from gameyard.cloud.provider import Cloud, PortRanges

__all__ = ["Cloud", "named"]


def named(name: str, port_ranges: PortRanges) -> Cloud:
    if name == Generic.name:
        return Generic(port_ranges)
    if name == Autopilot.name:
        return Autopilot(port_ranges)
    raise ValueError(f"cloud: {name!r} is neither {Generic.name} nor {Autopilot.name}")
