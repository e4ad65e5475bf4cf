"""Each kubeconfig beside the real kubectl: the API server must see the same identity from both."""

import asyncio
import base64
import json
import os
import re
import ssl
import subprocess
import time
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from types import SimpleNamespace

import pytest
import yaml
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from lbsync.kube.access import Access, ApiError
from lbsync.kube.client import ApiWriter, connect
from lbsync.kube.credentials import load_credentials
from lbsync.util.errors import InputError
from tests.lab.binaries import binary
from tests.lab.control_plane import ControlPlane
from tests.lab.objects import nodes, service
from tests.lab.processes import eventually, free_port, isolated_env

EXEC = "client.authentication.k8s.io/v1"
REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


def issue(folder, name, issuer=None, *, ca=False):
    names = [x509.DNSName(name), x509.IPAddress(ip_address("127.0.0.1"))]
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    certificate = (
        x509.CertificateBuilder(issuer.subject if issuer else subject, subject, key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.BasicConstraints(ca, None), critical=True)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(issuer.key if issuer else key, hashes.SHA256())
    )
    pem, crt, key_file = serialization.Encoding.PEM, folder / f"{name}.crt", folder / f"{name}.key"
    crt.write_bytes(certificate.public_bytes(pem))
    key_file.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return SimpleNamespace(subject=subject, key=key, crt=crt, key_file=key_file)


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pki")
    root = issue(folder, "root", ca=True)
    middle = issue(folder, "middle", root, ca=True)
    server, carol = issue(folder, "server", middle), issue(folder, "carol", root)
    return SimpleNamespace(root=root, middle=middle, server=server, carol=carol)


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory, pki):
    """It takes client certificates, and serves the name `chained` with one from an intermediate CA."""
    folder = tmp_path_factory.mktemp("certificates")
    chained = issue(folder, "chained", pki.middle)
    flags = f"--client-ca-file={pki.root.crt}", f"--tls-sni-cert-key={chained.crt},{chained.key_file}:chained"
    with ControlPlane(folder, flags=flags) as plane:
        yield plane


@pytest.fixture
def config(control_plane, tmp_path):
    """Writes a kubeconfig, in a folder that is not the working one."""

    def write(user, **cluster):
        content = json.loads(control_plane.kubeconfig.read_text())
        content["users"][0]["user"] = user
        content["clusters"][0]["cluster"] |= cluster
        (tmp_path / "config").write_text(json.dumps(content))
        return tmp_path / "config"

    return write


@pytest.fixture
def whoami(monkeypatch, tmp_path):
    """The identity that both tools get, or None if both fail."""

    async def ask(*paths):
        env = {"KUBECONFIG": os.pathsep.join(map(str, paths)), "KUBECACHEDIR": str(tmp_path / "cache")}
        monkeypatch.setenv("KUBECONFIG", env["KUBECONFIG"])
        try:
            async with connect(Access()) as connection:
                reply = await ApiWriter(connection, None).send("POST", REVIEWS, "create reviews", {})
            ours = json.loads(reply)["status"]["userInfo"]
        except (ApiError, InputError) as error:
            print(error)
            ours = None
        command = [binary("kubectl"), "create", "--raw", REVIEWS, "-f", "-"]
        done = await asyncio.to_thread(
            subprocess.run, command, input=b"{}", capture_output=True, env=isolated_env(**env)
        )
        theirs = None if done.returncode else json.loads(done.stdout)["status"]["userInfo"]
        assert ours == theirs, done.stderr
        return ours

    return ask


def plugin(folder, status, before="", **settings):
    """A credential plugin beside the kubeconfig, named by a relative path."""
    reply = json.dumps({"apiVersion": EXEC, "kind": "ExecCredential", "status": status})
    (folder / "plugin").write_text(f"#!/bin/sh\n{before}\ncat <<'END'\n{reply}\nEND\n")
    (folder / "plugin").chmod(0o755)
    usual = {"apiVersion": EXEC, "command": "./plugin", "interactiveMode": "Never", "env": None, "args": None}
    return {"exec": usual | settings}


async def test_an_intermediate_ca_is_an_anchor(control_plane, config, whoami, pki):
    user, name = {"token": control_plane.token}, {"tls-server-name": "chained"}
    trusting = config(user, **name, **{"certificate-authority": str(pki.middle.crt)})
    assert (await whoami(trusting))["username"] == "admin"
    assert await whoami(config(user, **name)) is None


async def test_impersonation(control_plane, config, whoami):
    extra = {"example.com/scope": ["a", "b"]}
    everything = {"as": "zoë", "as-uid": "7", "as-groups": ["dev", "ops"], "as-user-extra": extra}
    assert await whoami(config({"token": control_plane.token, **everything})) == {
        "username": "zoë",
        "uid": "7",
        "groups": ["dev", "ops", "system:authenticated"],
        "extra": extra,
    }
    assert await whoami(config({"token": control_plane.token, "as-groups": ["dev"]})) is None


@pytest.mark.parametrize("name", [" ", "a\nb", ["nobody"]])
async def test_impersonation_that_cannot_be_sent_is_refused(control_plane, config, name):
    with pytest.raises(InputError, match="its user"):
        await load_credentials(Access(kubeconfig=str(config({"token": control_plane.token, "as": name}))))


async def test_the_controller_writes_nothing_as_nobody(cluster, config, run_controller):
    await cluster.create(*nodes("a"), service("web"))
    kubeconfig = config({"token": cluster.plane.token, "as": "nobody"})
    controller = await run_controller("--provider=mock", kubeconfig=kubeconfig, wait=False)
    await eventually(lambda: 'User \\"nobody\\" cannot' in controller.output())
    assert await cluster.finalizers("web") == []


async def test_a_plugin_gets_what_kubectl_gives_it(control_plane, config, whoami, tmp_path, capfd):
    before = f'echo "[" $KUBERNETES_EXEC_INFO ", \\"$1 $WHO\\"]" >> {tmp_path}/asked; echo Please log in >&2'
    settings = {"provideClusterInfo": True, "args": ["hello"], "env": [{"name": "WHO", "value": "you"}]}
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "lab"}}]
    user = plugin(tmp_path, {"token": control_plane.token}, before, **settings)
    assert (await whoami(config(user, extensions=extensions)))["username"] == "admin"
    ours, theirs = map(json.loads, (tmp_path / "asked").read_text().splitlines())
    assert ours == theirs and ours[0]["spec"]["cluster"]["config"] == {"audience": "lab"}
    assert "Please log in" in capfd.readouterr().err


async def test_a_plugins_certificate_beside_an_empty_token(config, whoami, tmp_path, pki):
    pair = {
        "clientCertificateData": pki.carol.crt.read_text(),
        "clientKeyData": pki.carol.key_file.read_text(),
    }
    assert (await whoami(config(plugin(tmp_path, {"token": "", **pair}))))["username"] == "carol"


async def test_a_saved_token_comes_before_a_plugin(control_plane, config, whoami, tmp_path):
    user = plugin(tmp_path, {"token": "wrong"}) | {"token": control_plane.token}
    assert (await whoami(config(user)))["username"] == "admin"


@pytest.mark.parametrize(
    ("status", "settings", "cause"),
    [
        ({"token": "hunter2"}, {"before": "exit 3"}, "failed with exit code 3"),
        ({"token": "hunter2"}, {"before": "echo hunter2"}, "did not print an ExecCredential"),
        ({"token": "hunter2"}, {"apiVersion": f"{EXEC}beta1"}, "another apiVersion"),
        ({"token": "hunter2"}, {"command": "absent", "installHint": "Install it."}, "Install it."),
        ({"clientKeyData": "hunter2"}, {}, "only one of"),
        ({}, {}, "neither a token"),
    ],
)
async def test_a_failing_plugin_is_named(config, whoami, tmp_path, capsys, status, settings, cause):
    assert await whoami(config(plugin(tmp_path, status, **settings))) is None
    said = capsys.readouterr().out
    assert cause in said and "hunter2" not in said


async def test_a_token_file_comes_before_a_token(control_plane, config, whoami, tmp_path):
    (tmp_path / "token").write_text(f"{control_plane.token}\r\n")
    assert (await whoami(config({"token": "stale", "tokenFile": "token"})))["username"] == "admin"
    assert (await whoami(config({"token": control_plane.token, "tokenFile": "gone"})))["username"] == "admin"
    assert await whoami(config({"tokenFile": "gone"})) is None


async def test_paths_are_relative_to_their_own_file(control_plane, whoami, tmp_path, pki):
    first, second = tmp_path / "first", pki.carol.crt.with_name("second")
    first.write_text(json.dumps(json.loads(control_plane.kubeconfig.read_text()) | {"users": None}))
    user = {"client-certificate": "carol.crt", "client-key": "carol.key"}
    second.write_text(json.dumps({"current-context": "other", "users": [{"name": "lab", "user": user}]}))
    (tmp_path / "blank").write_text("# nothing yet\n")
    assert (await whoami(tmp_path / "blank", first, tmp_path / "absent", second))["username"] == "carol"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_kubeconfig_saved_on_windows(control_plane, whoami, tmp_path, encoding):
    text = json.dumps(json.loads(control_plane.kubeconfig.read_text()), indent="\t")
    (tmp_path / "config").write_text(text, encoding, newline="\r\n")
    assert (await whoami(tmp_path / "config"))["username"] == "admin"


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: f"{text}---\n",
        lambda text: f"{text}---\ncurrent-context: other\n",
        lambda text: text.replace(": lab\n", ": 2025-03-01\n"),
        lambda text: text.replace(": lab\n", ": 12:30\n"),
        lambda text: f"current-context: other\n{text}",
        lambda text: re.sub(r"certificate-authority.*", "insecure-skip-tls-verify: yes", text),
    ],
)
async def test_yaml_that_kubectl_takes(control_plane, whoami, tmp_path, edit):
    plain = yaml.safe_dump(json.loads(control_plane.kubeconfig.read_text()))
    assert edit(plain) != plain
    (tmp_path / "config").write_text(edit(plain))
    assert (await whoami(tmp_path / "config"))["username"] == "admin"


@pytest.mark.parametrize(("line", "shown"), [("\ttoken: hunter2", r"\ttoken: ..."), ("hunter2", "...")])
async def test_a_yaml_error_shows_the_line_but_no_credential(tmp_path, line, shown):
    (tmp_path / "config").write_text(f"users:\n- user:\n    as: a\n{line}\nkind: Config\n")
    with pytest.raises(InputError) as refusal:
        await load_credentials(Access(kubeconfig=str(tmp_path / "config")))
    assert f'line 4 is "{shown}"' in str(refusal.value) and "hunter2" not in str(refusal.value)


async def test_a_socks_proxy_is_refused_by_name(config):
    kubeconfig = config({}, **{"proxy-url": "socks5://bob:hunter2@127.0.0.1:1"})
    with pytest.raises(InputError, match="cannot use its socks5 proxy") as refusal:
        await load_credentials(Access(kubeconfig=str(kubeconfig)))
    assert "hunter2" not in str(refusal.value)


def oidc(token, **settings):
    usual = {"id-token": token, "client-id": "lab", "idp-issuer-url": "https://127.0.0.1:1"}
    return {"auth-provider": {"name": "oidc", "config": usual | settings}}


async def test_an_oidc_token_with_url_safe_characters(cluster, config, whoami):
    """A ServiceAccount's token is a JWT that the API server takes, and an audience can put `_` in it."""
    await cluster.account("oidc")
    spec = {"audiences": ["https://kubernetes.default.svc", "??????>>>>>>"]}
    url = "/api/v1/namespaces/default/serviceaccounts/oidc/token"
    token = (await cluster.request("POST", url, {"spec": spec}))["status"]["token"]
    assert "_" in token.split(".")[1]
    assert (await whoami(config(oidc(token))))["username"] == "system:serviceaccount:default:oidc"


async def test_an_expired_oidc_token_is_renewed_only_at_a_trusted_issuer(cluster, config, whoami, pki):
    fresh, port = await cluster.account("renewed"), free_port()
    issuer, asked = f"https://127.0.0.1:{port}", []

    async def answer(request):
        asked.append(request.path)
        tokens = {"id_token": fresh, "access_token": "a", "refresh_token": "r"}
        return web.json_response(
            tokens if request.path == "/token" else {"token_endpoint": f"{issuer}/token"}
        )

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pki.server.crt, pki.server.key_file)
    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
    payload = base64.urlsafe_b64encode(json.dumps({"exp": int(time.time()) - 60}).encode()).decode()
    expired, settings = f"e30.{payload.rstrip('=')}.x", {"idp-issuer-url": issuer, "refresh-token": "r"}
    try:
        assert await whoami(config(oidc(expired, **settings))) is None and not asked
        settings["idp-certificate-authority"] = str(pki.middle.crt)
        assert (await whoami(config(oidc(expired, **settings))))["username"].endswith(":renewed")
    finally:
        await runner.cleanup()


async def test_a_hung_plugin_does_not_cost_the_lease(cluster, config, run_controller, tmp_path):
    """Its token says that it expires at once, but still works. Each run after the first hangs."""
    status = {"token": cluster.plane.token, "expirationTimestamp": datetime.now(UTC).isoformat()}
    ran, hung = tmp_path / "ran", tmp_path / "hung"
    user = plugin(tmp_path, status, f"[ -e {ran} ] && touch {hung} && exec sleep 50; touch {ran}")
    flags = "--provider=mock", "--leader-elect", "--leader-elect-retry-period=200ms"
    controller = await run_controller(*flags, kubeconfig=config(user))
    await eventually(hung.exists)
    renewals = set()

    async def renewed_thrice():
        leases = await cluster.list("Lease", "kube-system")
        renewals.update(each["spec"]["renewTime"] for each in leases if "lbsync" in each["metadata"]["name"])
        return len(renewals) > 3

    await eventually(renewed_thrice)
    assert await controller.stop() == 0
