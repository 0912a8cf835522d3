"""One sync of a FleetAutoscaler."""

from gameyard.planners.autoscaling.calls import Reply, WebhookCall
from gameyard.planners.autoscaling.plan import Plan, plan_autoscaler

__all__ = ["Plan", "Reply", "WebhookCall", "plan_autoscaler"]
