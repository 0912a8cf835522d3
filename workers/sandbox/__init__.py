"""A whole gameyard on one machine: real Kubernetes servers, Redis, every role, and nodes that run local processes."""

from pathlib import Path

LOOPBACK = "127.0.0.1"
# Links in a checkout, copies in a wheel.
BUNDLED = Path(__file__).parent / "bundled"


class SandboxError(Exception):
    """Something that the user can act on, so the message is all they see."""
