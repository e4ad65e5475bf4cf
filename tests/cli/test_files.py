"""Files as people really save them."""

import gzip
import io
import json
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.lab.command import LBSYNC
from tests.lab.objects import endpoint_slice, nodes, service
from tests.lab.processes import isolated_env

NODES = [*nodes("ab", cordoned=True), *nodes("c")]
SERVICES, SLICES = [service("web", "Local")], [endpoint_slice("web", "a")]
ITEMS = NODES + SERVICES + SLICES
EXPECTED = {"services": [{"namespace": "default", "name": "web", "policy": "Local", "backends": ["a", "c"]}]}
STRANGERS = [
    {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "x"}, "data": {"spec": "é"}},
    {"apiVersion": "serving.knative.dev/v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {}},
    {
        "apiVersion": "longhorn.io/v1beta2",
        "kind": "Node",
        "metadata": {"name": "a"},
        "status": {"conditions": {}},
    },
]
LOGS = '==== START logs for container x ====\n{"kind": "No\n\x1b[0m: : [==== END logs for container x ====\n'


def listed(items, kind="List"):
    return {"apiVersion": "v1", "items": items, "kind": kind, "metadata": {"resourceVersion": ""}}


def typed(items):
    bare = [
        {key: value for key, value in item.items() if key not in ("kind", "apiVersion")} for item in items
    ]
    return listed(bare, f"{items[0]['kind']}List") | {"apiVersion": items[0]["apiVersion"]}


TYPED = [typed(NODES), listed(None, "EventList"), typed(SERVICES), listed([], "PodList"), typed(SLICES)]
TEXTS = {
    "json list": json.dumps(listed(ITEMS + STRANGERS), indent=4, ensure_ascii=False),
    "yaml list": yaml.safe_dump(listed(ITEMS + STRANGERS), allow_unicode=True),
    "documents": "# a comment\n---\n" + yaml.safe_dump_all([*STRANGERS, None, *ITEMS]) + "---\n",
    "cluster-info json": LOGS.join(json.dumps(each, indent=4) + "\n" for each in TYPED),
    "cluster-info yaml": (LOGS + "---\n").join(map(yaml.safe_dump, TYPED)),
    "appended yaml": "".join(yaml.safe_dump(listed(each)) for each in (NODES, SERVICES, SLICES)),
    "json lines": "\n".join(map(json.dumps, ITEMS)),
    "json with a trailing comma": json.dumps(listed(ITEMS))[:-1] + ",}",
    "json array": json.dumps(ITEMS),
    "nested lists": json.dumps(listed(TYPED)),
}
ENCODINGS = {
    "plain": str.encode,
    "crlf and bom": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "windows-1252": lambda text: text.encode("cp1252"),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("form", TEXTS)
def test_every_form_gives_the_same_plan(cli, save, form, encoding):
    assert cli("plan", "-o", "json", "-f", save(ENCODINGS[encoding](TEXTS[form]))).json() == EXPECTED


def test_folders_repeats_and_standard_input(cli, save, tmp_path, monkeypatch):
    save(json.dumps(typed(nodes("abc"))), "dump/nodes.json")
    save(yaml.safe_dump(typed(SERVICES)), "dump/default/services.YAML")
    save("not: [valid", "dump/default/pod/logs.txt")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(json.dumps(SLICES).encode())))
    later_wins = save(NODES, "newer.json")
    assert (
        cli("plan", "-o", "json", "-f", tmp_path / "dump", "-f", "-", "-f", "-", "-f", later_wins).json()
        == EXPECTED
    )


def test_hand_written_yaml(cli, save):
    text = """
kind: Node
metadata: {name: a, labels: {on: no, version: 1.10}}
spec: {taints: null}
status: &ready
  addresses: [{type: InternalIP, address: 192.0.2.1}]
  conditions: [{type: Ready, status: True}]
---
kind: Node
metadata: {name: 2}
spec: {unschedulable: true}
status: {<<: *ready, addresses: [{type: InternalIP, address: 192.0.2.2}]}
---
kind: Service
metadata: {name: web, annotations: {lbsync.io/allow-empty: true}}
spec: {type: LoadBalancer, ports: [{port: 80}]}
"""
    found = cli(
        "explain", "default/web", "-o", "json", "-f", save(text), "--node-selector=on=no,version=1.10"
    )
    assert [(each["name"], each["reason"]) for each in found.json()["nodes"]] == [
        ("2", "SelectorMismatch"),
        ("a", "Eligible"),
    ]


ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))
FULL_DUMP = "kubectl get nodes,services,endpointslices,daemonsets -A"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", f"no Nodes. Make a full dump with: {FULL_DUMP}"),
        (SERVICES + SLICES, "no Nodes"),
        (NODES + SERVICES, "no EndpointSlices, so it does not say where the pods of default/web run. Make"),
        ("NAME   STATUS\na      Ready\n", "plain text"),
        (TEXTS["json list"][:900], "cut short"),
        ('{"a": 1,\n"b": 2 "c": 3}', "not valid JSON at line 2"),
        (TEXTS["yaml list"].partition("kind: List")[0], "cut short"),
        ("a:\n\tb: 1", "not valid YAML at line 2"),
        ("kind: Node\nmetadata: {name: a}\nkind: Node\n", "at line 3: the key 'kind' appears twice"),
        *(([*ITEMS, NODES[0] | {"kind": kind}], "did you mean Node?") for kind in ("node", " Nodes.")),
        ("kind:\xa0Node\nmetadata: {name: a}", r'line 1 is "kind:\xa0Node"'),
        ("kind: Node\nmetadata: {}", "one Node has no metadata.name"),
        ("kind: Node\nmetadata: {name: {{ .Name }} }", "template"),
        ([NODES[0] | {"spec": {"taints": "x"}}], "Node a: Expected `array | null`, got `str` - at `$.spec"),
        ([*NODES, service("web", "local")], "Service web: Invalid enum value 'local'"),
        ([{"metadata": {"name": "a"}}], "item 1 of the list has no kind"),
        (ALIAS_BOMB, "aliases expand to more than the limit"),
        ("&a [*a]", "names no finished anchor"),
        ("a: " + "[" * 101, "nested deeper than the limit"),
        ('{"items": [' + "[" * 100_000, "nested deeper than the limit"),
        (gzip.compress(b"{}", mtime=0), "compressed"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not text"),
        (b'{"kind": "Node", "metadata": {"name": "\\ud800"}}', "not valid JSON"),
        *(([service("web", namespace=name)], "not a Kubernetes name")
          for name in ("SHOP", "shop.", "a.b", "x" * 64)),
        *(([service(name)], "not a Kubernetes name") for name in ("Web", "web.shop", "web_1", "web-")),
        ([NODES[0] | {"metadata": {"name": "a..b"}}], "Node: 'a..b' is not a Kubernetes name"),
        ([endpoint_slice("web", "a", namespace="SHOP")], "'SHOP' is not a Kubernetes name"),
        ([endpoint_slice("web", "A")], "EndpointSlice web-1: 'A' is not a Kubernetes name"),
        ("kind: Node\nmetadata: {name: a}\nspec: {unschedulable: maybe}", "Expected `bool | null`"),
        ("kind: Node\napiVersion: [v1]\nmetadata: {name: a}", "the apiVersion of one Node is not text"),
        ([{"kind": "Node", "metadata": {"name": "\x1b[2J"}, "spec": 1}], "Node \\x1b[2J: Expected"),
        ([service("web", namespace=" shop")], "Service: ' shop' is not a Kubernetes name"),
    ],
    ids=lambda value: str(value)[:24],
)  # fmt: skip
def test_bad_input_names_its_cause(cli, save, content, cause):
    result = cli("plan", "-f", save(content))
    assert result.code == 2 and cause in result.err


def test_an_unreadable_subfolder_is_named(cli, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for _ in range(20):  # past the longest path, which stops root too
        Path("x" * 250).mkdir()
        monkeypatch.chdir("x" * 250)
    result = cli("plan", "-f", tmp_path)
    assert result.code == 2 and "File name too long" in result.err


def test_missing_and_oversized_files(cli, tmp_path):
    assert "No such file" in cli("plan", "-f", tmp_path / "nothing").err
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate((1 << 30) + 1)
    assert "limit of 1 GiB" in cli("plan", "-f", tmp_path / "huge").err


def under_memory_cap(*arguments, stdin=b""):
    command = ["sh", "-c", 'ulimit -v 600000 && exec "$@"', "sh", LBSYNC, "plan", "-o", "json", *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, env=isolated_env(), timeout=100)


def test_a_small_dump_needs_little_memory(save):
    done = under_memory_cap("-f", save(NODES), "-f", "-", stdin=json.dumps(SERVICES + SLICES).encode())
    assert json.loads(done.stdout) == EXPECTED


@pytest.mark.parametrize("flag", ["-f", "--config"])
def test_a_long_text_counts_against_the_limit_on_aliases(save, flag):
    levels = f"a: &a {'x' * 10_000}\nb: &b [{'*a,' * 1000}]\nkind: Node\napiVersion: [{'*b,' * 1000}]\n"
    done = under_memory_cap(flag, save(levels))
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1) and b"aliases expand" in done.stderr


def test_running_out_of_memory_is_one_line(tmp_path):
    with (tmp_path / "large").open("wb") as sparse:
        sparse.truncate(900 << 20)
    done = under_memory_cap("-f", tmp_path / "large")
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1) and b"not enough memory" in done.stderr


def test_a_broken_file_in_a_folder_is_named(cli, save, tmp_path):
    save(ITEMS, "bundle/cluster.json")
    save("plain text", "bundle/notes.yaml")
    assert cli("plan", "-o", "json", "-f", tmp_path / "bundle").json() == EXPECTED
    save(json.dumps(listed(NODES))[:-20], "bundle/more.json")
    result = cli("plan", "-f", tmp_path / "bundle")
    assert result.code == 2 and "more.json" in result.err and "Move it out of the folder" in result.err


@pytest.mark.parametrize("flag", ["-f", "--config"])
@pytest.mark.parametrize(
    ("text", "where", "shown"),
    [
        ("a:\n\tb: 1", "2", r'line 2 is "\tb: 1"'),
        ("```yaml\na: 1\n```", "1", 'line 1 is "```yaml"'),
        ("# c\na:\xa0 1\nb: 2", "2", r'line 2 is "a:\xa0 1"'),
        ("a: 1\nb:\xa02\n\nc: 3", "2", r'line 2 is "b:\xa02"'),
        ("a:\n\xa0\xa0b: 1", "2", r'line 2 is "\xa0\xa0b: 1"'),
        ("a: 1\r\nb: \x1b[2J", "2", r'line 2 is "b: \x1b[2J"'),
        ("a: 1\n  b: 2", "1 or 2", 'line 1 is "a: 1"; line 2 is "  b: 2"'),
        ("a: 1\nb: 'open\nc: 3\n", "2", 'line 2 is "b: \'open"'),
    ],
)
def test_a_yaml_error_shows_the_line(cli, save, flag, text, where, shown):
    result = cli("plan", flag, save(text))
    assert result.code == 2 and f"at line {where}: " in result.err and result.err.endswith(f"; {shown}\n")


def test_a_config_value_in_a_legacy_code_page_is_refused_but_a_comment_is_not(cli, save):
    def plan(text):
        return cli("plan", "-f", save(ITEMS), "--config", save(text.encode("cp1252"), "config"))

    assert plan("# café\nrules: upstream").code == 0
    assert "cluster-name is not Unicode" in plan("cluster-name: café").err


@pytest.mark.parametrize(
    "text", ["9" * 400 + "s", "9" * 100_000, "2562048h", "inf", "nan", "1e400s"], ids=len
)
@pytest.mark.parametrize("flag", ["plan --api-timeout", "run --watch-timeout", "wait-drained a --timeout"])
def test_a_huge_duration_is_one_short_line(cli, flag, text):
    result = cli(*flag.split(), text)
    assert result.code == 2 and flag.split()[-1] in result.err and len(result.err) < 200
