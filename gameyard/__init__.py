"""The library: resource rules, pure planners, and the Kubernetes and Redis gateways."""

from typing import Any

VERSION = "0.1.0"

# A Kubernetes object, or a part of one. Plain dicts keep the fields that we do not know.
Obj = dict[str, Any]
