"""An application credential and its cloud, from `clouds.yaml` or from `OS_*` variables."""

import os
import ssl
from pathlib import Path

from lbsync.provider import ConfigError, Options
from lbsync.util.files import to_text
from lbsync.util.malformed import Malformed
from lbsync.util.yaml_reader import yaml_documents
from lbsync_providers._kit.http import base_url
from lbsync_providers._kit.resources import Json

_SYSTEM_FOLDER = Path("/etc/openstack")


class Credentials:
    """Raises ConfigError if they are missing or incomplete."""

    def __init__(self, options: Options) -> None:
        cloud = options.text("cloud", os.environ.get("OS_CLOUD", ""))
        file = options.text("clouds-file", os.environ.get("OS_CLIENT_CONFIG_FILE", ""))
        self._values = {k[3:].lower(): v for k, v in os.environ.items() if k.startswith("OS_") and v}
        self.source = "the OS_* variables"
        if cloud or options.text("clouds-file") or (file and "auth_url" not in self._values):
            region = {"region_name": self.get("region_name")}
            self.source, entry = _cloud_entry(cloud, file)
            self._values = region | entry
        if not self.get("auth_url"):
            raise ConfigError(
                f"openstack: no auth_url in {self.source}; set OS_CLOUD to a cloud of clouds.yaml, or set "
                "OS_AUTH_URL, OS_APPLICATION_CREDENTIAL_ID and OS_APPLICATION_CREDENTIAL_SECRET"
            )
        self.tokens_url = f"{self.url('auth_url').removesuffix('/v3')}/v3/auth/tokens"
        method = "application_credential"
        self.login = {"auth": {"identity": {"methods": [method], method: self._application_credential()}}}

    def get(self, name: str) -> str:
        return self._values.get(name, "")

    def url(self, name: str) -> str:
        try:
            return self.get(name) and base_url(self.get(name))
        except ValueError as error:
            raise ConfigError(f"openstack: {name} in {self.source}: {error}") from None

    def tls(self) -> ssl.SSLContext | bool:
        verify = self.get("verify").lower() != "false" and self.get("insecure").lower() != "true"
        if not (self.get("cacert") or self.get("cert")):
            return verify
        try:
            context = ssl.create_default_context(cafile=os.path.expanduser(self.get("cacert")) or None)
            if self.get("cert"):
                key = os.path.expanduser(self.get("key")) or None
                context.load_cert_chain(os.path.expanduser(self.get("cert")), key, password="")
        except OSError as error:
            why = error.strerror or type(error).__name__
            raise ConfigError(f"openstack: cannot load cacert, cert or key of {self.source}: {why}") from None
        if not verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context

    def _application_credential(self) -> Json:
        secret, name = self.get("application_credential_secret"), self.get("application_credential_name")
        if secret and self.get("application_credential_id"):
            return {"id": self.get("application_credential_id"), "secret": secret}
        if secret and name and self.get("user_id"):
            return {"name": name, "secret": secret, "user": {"id": self.get("user_id")}}
        if secret and name and self.get("username"):
            domain = {"id": self.get("user_domain_id") or "default"}
            if self.get("user_domain_name") and not self.get("user_domain_id"):
                domain = {"name": self.get("user_domain_name")}
            return {"name": name, "secret": secret, "user": {"name": self.get("username"), "domain": domain}}
        raise ConfigError(
            f"openstack: no application_credential_id and application_credential_secret in {self.source}; "
            "make them with: openstack application credential create lbsync"
        )


def _cloud_entry(cloud: str, file: str) -> tuple[str, dict[str, str]]:
    path = Path(file) if file else _search()
    if path is None:
        raise ConfigError("openstack: found no clouds.yaml; set --provider-option clouds-file=PATH")
    clouds = _clouds(path)
    if not cloud and len(clouds) == 1:
        cloud = next(iter(clouds))
    if cloud not in clouds:
        names = ", ".join(clouds) or "none"
        raise ConfigError(
            f"openstack: set OS_CLOUD or the option cloud to a cloud of {path}; it has: {names}"
        )
    secure = Path(os.environ.get("OS_CLIENT_SECURE_FILE") or path.with_name("secure.yaml"))
    secrets = _clouds(secure, optional=True).get(cloud, {})
    return f"cloud {cloud} of {path}", clouds[cloud] | secrets


def _search() -> Path | None:
    config = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
    folders = (Path(), config / "openstack", _SYSTEM_FOLDER)
    paths = (folder / f"clouds.{suffix}" for folder in folders for suffix in ("yaml", "yml"))
    return next((path for path in paths if os.path.isfile(path)), None)


def _clouds(path: Path, *, optional: bool = False) -> dict[str, dict[str, str]]:
    """Each cloud's settings, with those of its `auth` section among them."""
    try:
        clouds = next(yaml_documents(to_text(path.read_bytes())))["clouds"]
        merged = {name: entry | entry.get("auth", {}) for name, entry in clouds.items()}
    except OSError as error:
        if optional and isinstance(error, FileNotFoundError):
            return {}
        raise ConfigError(f"openstack: cannot read {path}: {error.strerror}") from None
    except Malformed as error:
        raise ConfigError(f"openstack: {path} is {error.without_values()}") from None
    except (AttributeError, KeyError, StopIteration, TypeError):
        raise ConfigError(f"openstack: {path} must map `clouds:` to each cloud's name and settings") from None
    return {
        name: {k.replace("-", "_"): v for k, v in entry.items() if isinstance(v, str) and v}
        for name, entry in merged.items()
    }
