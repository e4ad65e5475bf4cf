"""Finding and merging kubeconfig files by kubectl's rules, where the client library has others."""

import os
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from lbsync.kube.access import Access
from lbsync.util.errors import InputError
from lbsync.util.files import read_bytes, to_text
from lbsync.util.malformed import Malformed
from lbsync.util.yaml_reader import yaml_documents

T = TypeVar("T")


class Unusable(Exception):
    """What is wrong with a kubeconfig, in words that never quote a credential."""


class _Kebab(Struct, rename="kebab", omit_defaults=True, kw_only=True):
    pass


class _Variable(Struct):
    name: str
    value: str = ""


class Exec(Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] = []
    env: list[_Variable] = []
    install_hint: str = ""
    interactive_mode: str = "IfAvailable"
    provide_cluster_info: bool = False


class AuthProvider(Struct):
    name: str
    config: dict[str, Any] = {}


class User(_Kebab):
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    username: str = ""
    password: str = ""
    exec: Exec | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _Extension(Struct):
    name: str
    extension: Any = None


class Cluster(_Kebab):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[_Extension] = []


class _Context(Struct):
    cluster: str = ""
    user: str = ""


class _NamedCluster(Struct):
    name: str = ""
    cluster: Cluster = field(default_factory=Cluster)


class _NamedUser(Struct, forbid_unknown_fields=True):
    """Strict, since an `as` that is indented too little would otherwise be passed over."""

    name: str = ""
    user: User = field(default_factory=User)


class _NamedContext(Struct):
    name: str = ""
    context: _Context = field(default_factory=_Context)


class _File(_Kebab):
    current_context: str = ""
    clusters: list[_NamedCluster] = []
    users: list[Any] = []
    contexts: list[_NamedContext] = []


def kubeconfig_paths(access: Access) -> list[str]:
    """Empty for in-cluster access."""
    if access.kubeconfig:
        if not os.path.isfile(os.path.expanduser(access.kubeconfig)):
            raise InputError(f"--kubeconfig {access.kubeconfig}: no such file")
        return [os.path.expanduser(access.kubeconfig)]
    candidates = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    paths = [
        path for path in map(os.path.expanduser, candidates) if os.path.isfile(path) and os.path.getsize(path)
    ]
    if not paths and (access.context or "KUBERNETES_SERVICE_HOST" not in os.environ):
        raise InputError(
            f"no cluster to talk to: there is no kubeconfig at {', '.join(candidates)}. "
            "Pass --kubeconfig FILE, or give plan, explain, preflight or doctor a dump with -f FILE"
        )
    return paths


def read_context(paths: list[str], name: str) -> tuple[Cluster, User]:
    """Of two entries with one name the first file's wins, and a path is relative to the file that has it."""
    files = [(os.path.dirname(os.path.abspath(path)), _read(path)) for path in paths]
    name = name or next((file.current_context for _, file in files if file.current_context), "")
    if not name:
        raise Unusable("it sets no current-context; pass --context")
    contexts = [each.context for _, file in files for each in file.contexts if each.name == name]
    if not contexts:
        raise Unusable(f"it has no context {name!r}")
    return _cluster(files, contexts[0].cluster), _user(files, contexts[0].user)


def _cluster(files: list[tuple[str, _File]], name: str) -> Cluster:
    for folder, file in files:
        for each in file.clusters:
            if each.name == name:
                if not each.cluster.server:
                    raise Unusable(f"its cluster {name!r} has no server")
                each.cluster.certificate_authority = _beside(folder, each.cluster.certificate_authority)
                return each.cluster
    raise Unusable(f"it has no cluster {name!r}")


def _user(files: list[tuple[str, _File]], name: str) -> User:
    """Only the chosen entry is checked, so that a fault in another does not stand in the way."""
    for folder, file in files:
        entries = [each for each in file.users if isinstance(each, dict) and each.get("name") == name]
        if len(entries) > 1:
            raise Unusable(f"it has two users named {name!r}")
        if entries:
            user = _convert(entries[0], _NamedUser, f"its user {name!r}").user
            user.token_file = _beside(folder, user.token_file)
            user.client_certificate = _beside(folder, user.client_certificate)
            user.client_key = _beside(folder, user.client_key)
            if user.exec and os.sep in user.exec.command:
                user.exec.command = _beside(folder, user.exec.command)
            return user
    return User()


def _beside(folder: str, path: str) -> str:
    return path and os.path.join(folder, path)


def _read(path: str) -> _File:
    try:  # kubectl reads only the first document
        content = next(yaml_documents(to_text(read_bytes(path)), typed=True), None)
    except Malformed as error:
        raise Unusable(f"{os.path.basename(path)} is {error.without_values()}") from None
    return _convert(_without_nulls(content or {}), _File, "it")


def _convert(content: Any, shape: type[T], what: str) -> T:
    try:
        return msgspec.convert(content, shape)
    except msgspec.ValidationError as error:  # it names fields and types, and no value
        raise Unusable(f"{what} is not laid out as in a kubeconfig: {error}") from None


def _without_nulls(value: Any) -> Any:
    """kubectl writes `env: null` and the like for what is not set."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value
