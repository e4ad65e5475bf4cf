"""`lbsync handover-setup`, and the checks of `run`'s handover flags. tests/e2e applies what it prints."""

import base64

import pytest
import yaml

from lbsync.app.handover_secrets import check_options, fill_if_empty
from lbsync.engine.options import HandoverOptions
from lbsync.util.errors import InputError
from tests.lab.command import lbsync

ADDRESS = ("127.0.0.1", 10271)


async def test_it_fills_the_folder_once_and_prints_the_same_again(tmp_path):
    folder = tmp_path / "new" / "secrets"
    command = "handover-setup", "--url=https://lb.example:10271/", f"--handover-secrets={folder}"
    first, second = await lbsync(*command), await lbsync(*command)
    assert (first.returncode, first.stdout) == (0, second.stdout)
    assert {path.name: path.stat().st_mode & 0o777 for path in folder.iterdir()} == dict.fromkeys(
        ("tls.crt", "tls.key", "token"), 0o600
    )
    webhooks = [hook for each in yaml.safe_load_all(first.stdout) for hook in each.get("webhooks", ())]
    assert len(webhooks) == 3
    token = (folder / "token").read_text().strip()
    for webhook in webhooks:
        assert webhook["failurePolicy"] == "Ignore"
        assert webhook["clientConfig"]["url"] == f"https://lb.example:10271/admit/{token}"
        assert base64.b64decode(webhook["clientConfig"]["caBundle"]) == (folder / "tls.crt").read_bytes()

    moved = await lbsync("handover-setup", "--url=https://[2001:db8::1]", f"--handover-secrets={folder}")
    assert (moved.returncode, moved.stdout) == (2, "")
    assert "is not for 2001:db8::1" in moved.stderr


@pytest.mark.parametrize("url", ["http://lb.example", "https://lb.example/hook", "https://lb.example:70000"])
async def test_a_bad_url_is_refused_before_anything_is_written(tmp_path, url):
    done = await lbsync("handover-setup", f"--url={url}", f"--handover-secrets={tmp_path}/secrets")
    assert (done.returncode, "must be https://HOST" in done.stderr) == (2, True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (HandoverOptions(hold_nodes=True), "--hold-nodes needs --handover-address"),
        (HandoverOptions(address=ADDRESS), "--handover-address needs --handover-secrets"),
        (HandoverOptions(address=ADDRESS, secrets="/no/such/folder"), "cannot read /no/such/folder/tls.crt"),
    ],
)
def test_flags_that_cannot_work(options, message):
    with pytest.raises(InputError, match=message):
        check_options(options)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("token", b"short", "token must hold 16 to 256"),
        ("token", b"sixteen/characters/and/more", "token must hold 16 to 256"),
        ("tls.crt", b"", "tls.crt is not a certificate"),
        ("tls.key", b"\xff", "tls.key is not the unencrypted PEM key"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    fill_if_empty(str(tmp_path), "lb.example")
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        check_options(HandoverOptions(address=ADDRESS, secrets=str(tmp_path)))
