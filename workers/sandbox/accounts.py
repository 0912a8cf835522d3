"""Service accounts: their tokens, and what a namespace needs to hold game servers."""

from gameyard import Obj
from gameyard.kube.client import ApiError, Kube
from workers.sandbox.api import ACCOUNTS, kind_of

SDK_ACCOUNT = "agones-sdk"
RBAC = "rbac.authorization.k8s.io"
TOKEN_SECONDS = 365 * 24 * 3600


async def ensure(kube: Kube, obj: Obj) -> None:
    """Creates the object, unless one of its name exists."""
    try:
        await kube.create(kind_of(obj), obj)
    except ApiError as error:
        if error.status != 409:
            raise


async def token(kube: Kube, namespace: str, account: str, pod: Obj | None = None) -> str:
    """With `pod`, the token is bound to it, as a kubelet's would be."""
    spec: Obj = {"expirationSeconds": TOKEN_SECONDS}
    if pod:
        spec["boundObjectRef"] = {"kind": "Pod", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
    granted = await kube.call("POST", ACCOUNTS.path(namespace, account, "token"), {"spec": spec})
    return str(granted["status"]["token"])


async def bind_sdk_role(kube: Kube, namespace: str) -> None:
    binding = {
        "apiVersion": f"{RBAC}/v1",
        "kind": "RoleBinding",
        "metadata": {"namespace": namespace, "name": "sandbox-sdk"},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": SDK_ACCOUNT},
        "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": SDK_ACCOUNT}],
    }
    await ensure(kube, binding)


async def prepare_namespace(kube: Kube, namespace: str) -> None:
    await ensure(kube, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    for account in ("default", SDK_ACCOUNT):
        metadata = {"namespace": namespace, "name": account}
        await ensure(kube, {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    await bind_sdk_role(kube, namespace)
