"""`lbsync account`."""

from lbsync.cli.base import SettingsCommand, only
from lbsync.cli.output import note
from lbsync.settings.groups import Settings


def account(settings: Settings) -> int:
    """Print a ServiceAccount and its least rights, for a controller outside the cluster.

    Give it the controller's own settings, and pipe it to kubectl apply.
    handover-setup adds handover's rights to the same account.
    """
    import yaml

    from lbsync.app.rights import Need, Place, grants

    if not (settings.handover.address or settings.dry_run):
        settings.required_provider()
    applies = {
        Need.ALWAYS: True,
        Need.CLUSTER_NAME: settings.provider and not settings.scope.cluster,
        Need.LIVE: not settings.dry_run,
        Need.PROVIDER: settings.provider and not settings.dry_run,
    }
    name, namespace = settings.scope.names.lease, settings.own_namespace or "kube-system"
    metadata = {"name": name, "namespace": namespace}
    token = metadata | {"annotations": {"kubernetes.io/service-account.name": name}}
    needs = [need for need in applies if applies[need]]
    objects = [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": token,
            "type": "kubernetes.io/service-account-token",
        },
        *grants(name, settings.scope.class_name, needs, {Place.OWN: [namespace]}),
    ]
    print(yaml.safe_dump_all(objects, sort_keys=False), end="")
    note(f"Once this is applied, the account's token is in the Secret {name}, in {namespace}.")
    return 0


_DECISIVE = "provider dry-run handover-address cluster-name load-balancer-class leader-elect-namespace"
command = SettingsCommand(
    "account",
    account,
    (only(*_DECISIVE.split(), title="The controller's settings"),),
    (),
    ("lbsync account --provider haproxy | kubectl apply -f -",),
)
