"""Finds the cloud provider through the Kubernetes API alone."""

from gameyard.cloud import Cloud, named
from gameyard.cloud.autopilot import Autopilot
from gameyard.cloud.generic import Generic
from gameyard.kube.client import Kube
from gameyard.kube.kinds import MUTATING_WEBHOOKS
from gameyard.settings import Settings

AUTOPILOT_WEBHOOKS = (
    "sasecret-redacter.config.common-webhooks.networking.gke.io",
    "workload-defaulter.config.common-webhooks.networking.gke.io",
)


async def detect(kube: Kube, settings: Settings) -> Cloud:
    """Raises ApiError if the API will not say: a wrong guess would hand out ports that nobody listens on."""
    if settings.cloud != "auto":
        return named(settings.cloud, settings.port_ranges)
    for webhook in AUTOPILOT_WEBHOOKS:
        if await kube.get(MUTATING_WEBHOOKS, "", webhook):
            return Autopilot(settings.port_ranges)
    return Generic(settings.port_ranges)
