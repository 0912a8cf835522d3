"""Turns Kubernetes' own OpenAPI document into the Pod template schema that the CRDs embed.

kubectl get --raw /openapi/v3/api/v1 | python charts/pod_schema.py > charts/gameyard/files/pod-template.json
"""

import json
import sys
from typing import Any

Schema = dict[str, Any]

TEMPLATE = "io.k8s.api.core.v1.PodTemplateSpec"
# Defaults would change a user's template, and list keys would refuse some that a Pod accepts.
KEPT = ("type", "format", "required")


def inline(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    if "allOf" in schema:
        return inline(schema["allOf"][0], definitions)
    if "$ref" in schema:
        return inline(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "oneOf" in schema:
        return {"x-kubernetes-int-or-string": True}
    result = {key: schema[key] for key in KEPT if key in schema}
    for key in ("items", "additionalProperties"):
        if key in schema:
            result[key] = inline(schema[key], definitions)
    if "properties" in schema:
        result["properties"] = {name: inline(field, definitions) for name, field in schema["properties"].items()}
    if schema["type"] == "object" and "additionalProperties" not in schema:
        # Pruning resumes inside every declared object, so each one must keep the fields of newer Kubernetes itself.
        result["x-kubernetes-preserve-unknown-fields"] = True
    return result


if __name__ == "__main__":
    schemas = json.load(sys.stdin)["components"]["schemas"]
    print(json.dumps(inline(schemas[TEMPLATE], schemas), separators=(",", ":"), sort_keys=True))
