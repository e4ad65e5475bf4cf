"""Where the document is kept: a ConfigMap with the Lease's name, in the Lease's namespace."""

from collections.abc import Mapping

from lbsync.app.published.document import KEY
from lbsync.kube.client import ApiReader, ApiWriter
from lbsync.kube.listing import get_one, list_all
from lbsync.kube.resources.base import Resource, WireObject
from lbsync.kube.resources.config_maps import config_maps_in
from lbsync.settings.groups import Settings


class _ConfigMap(WireObject):
    data: dict[str, str] | None = None


_EVERYWHERE: Resource[tuple[str, Mapping[str, str]]] = Resource(
    "ConfigMap", "configmaps", "/api/v1", _ConfigMap, lambda wire: (wire.metadata.namespace, wire.data or {})
)


async def find_config_maps(api: ApiReader, settings: Settings) -> dict[str, Mapping[str, str]]:
    """The data of each one, by namespace. Raises ApiError."""
    name = settings.scope.names.lease
    if namespace := settings.own_namespace:
        data = await get_one(api, config_maps_in(namespace), name)
        return {} if data is None else {namespace: data}
    return dict((await list_all(api, _EVERYWHERE, selectors={"fieldSelector": f"metadata.name={name}"}))[0])


async def write_config_map(api: ApiWriter, namespace: str, name: str, document: bytes) -> None:
    """By server-side apply, since RBAC can limit that kind of `create` to one name."""
    body = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "labels": {"app.kubernetes.io/managed-by": "lbsync"}},
        "data": {KEY: document.decode()},
    }
    path = f"{config_maps_in(namespace).path}/{name}?fieldManager=lbsync&force=true"
    await api.send("PATCH", path, "patch configmaps", body, "application/apply-patch+yaml")
