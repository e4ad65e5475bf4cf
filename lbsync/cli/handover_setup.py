"""`lbsync handover-setup`."""

import re
from datetime import UTC, datetime
from urllib.parse import urlsplit

import click

from lbsync.cli.base import SettingsCommand, only
from lbsync.cli.output import note
from lbsync.settings.groups import Settings
from lbsync.settings.table import CLUSTER, HANDOVER_FILES, SCOPE
from lbsync.util.errors import InputError

_URL = re.compile(r"https://(?:[a-z0-9.-]{1,253}|\[[0-9a-f:.]+\])(?::[1-9][0-9]{0,4})?", re.ASCII)


def handover_setup(settings: Settings, url: str, register: bool) -> int:
    """Print what a cluster needs for handover, for a controller that runs outside it.

    It fills the secrets folder if that is empty or absent, and needs no cluster.
    What it prints holds the webhook's token, so pipe it to kubectl apply.
    """
    url = url.lower().removesuffix("/")
    host, folder = _host(url), settings.handover.secrets
    if not folder:
        raise InputError("--handover-secrets DIR is required: it is where the certificate and token go")
    import asyncio

    import yaml

    from lbsync.app import handover_manifests
    from lbsync.app.handover_secrets import Secrets, fill_if_empty

    if not register and fill_if_empty(folder, host):
        note(f"Wrote tls.crt, tls.key and token to {folder}.")
    secrets, way_out = Secrets(folder), "replace it, or empty the folder to get a new one"
    if not secrets.is_for(host):
        raise InputError(f"the certificate in {folder} is not for {host}; {way_out}")
    if secrets.expires < datetime.now(UTC):
        raise InputError(f"the certificate in {folder} expired on {secrets.expires:%Y-%m-%d}; {way_out}")
    class_name, token, authority = settings.scope.class_name, secrets.token, secrets.authority()
    if register:
        asyncio.run(handover_manifests.register(settings.access, class_name, token, authority))
        note("The webhook configurations now have the token and trust the certificate.")
        return 0
    own = settings.own_namespace or "kube-system"
    objects = handover_manifests.manifests(class_name, url, token, authority, settings.handover, own)
    print(yaml.safe_dump_all(objects, sort_keys=False), end="")
    note("Opt each namespace in with: kubectl label namespace NAME lbsync.io/handover=enabled")
    return 0


def _host(url: str) -> str:
    try:
        parts = urlsplit(url)
        if _URL.fullmatch(url) and parts.hostname and parts.port != 0:
            return parts.hostname
    except ValueError:
        pass
    raise InputError(f"--url {url!r} must be https://HOST or https://HOST:PORT, with no path")


command = SettingsCommand(
    "handover-setup",
    handover_setup,
    (HANDOVER_FILES, only("handover-namespace", "leader-elect-namespace", title="Rights"), SCOPE, CLUSTER),
    (
        click.Option(
            ["--url"], required=True, metavar="URL", help="Where the API server reaches the webhook."
        ),
        click.Option(
            ["--register"],
            is_flag=True,
            help="Print nothing, but write the token and the certificate's issuer into the chart's webhook"
            " configurations. For the Helm hook of handover.existingSecret.",
        ),
    ),
    (
        "lbsync handover-setup --url https://192.0.2.10:10271 --handover-secrets /etc/lbsync/handover"
        " | kubectl apply -f -",
    ),
)
