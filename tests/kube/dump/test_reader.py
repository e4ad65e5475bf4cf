"""The dump reader beside kubectl, and on damaged input."""

import json
import os
import subprocess

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from lbsync.app.snapshot import BASICS
from lbsync.kube.dump.reader import Dump
from lbsync.kube.resources.daemonsets import DAEMON_SETS
from lbsync.util.errors import InputError
from lbsync.util.yaml_reader import yaml_documents
from tests.diagnose.placements import EVERYTHING, daemon_set
from tests.lab.binaries import binary
from tests.lab.objects import endpoint_slice, nodes, service
from tests.lab.processes import isolated_env

ITEMS = [
    *nodes("ab"),
    service("web", "Local"),
    endpoint_slice("web", "a"),
    daemon_set("x", tolerations=EVERYTHING),
]
LIST = {"apiVersion": "v1", "kind": "List", "items": ITEMS}
TEXTS = [
    json.dumps(LIST, indent=1).encode(),
    yaml.safe_dump(LIST).encode(),
    yaml.safe_dump_all(ITEMS).encode(),
]
PIECES = [
    b"",
    b"&a ",
    b"*a",
    b"<<: ",
    b"? ",
    b"!!",
    b"\\ud800",
    b"\xff",
    b"\0",
    b"[",
    b"{",
    b'"',
    b"\n",
    b"1e999",
]
PIECES += [b"9" * 5000, b"null", b"---\n", b"%YAML 9.9\n", b"\x1b"]
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.text(max_size=5)
    | st.sampled_from(["List", "Node", "<<", "~"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("dump") / "dump"

    def read(data):
        file.write_bytes(data)
        dump = Dump((*BASICS, DAEMON_SETS), (), lambda _: None)
        dump.read(str(file))
        return {resource.plural: list(named.values()) for resource, named in dump.found.items()}

    return read


def outcome(read, data):
    try:
        return read(data)
    except InputError as error:
        assert str(error).isprintable() and len(str(error)) < 1000
        return None


@pytest.mark.lab
def test_yaml_is_read_as_kubectl_reads_it(read):
    words = [
        "y",
        "Y",
        "yes",
        "Yes",
        "YES",
        "on",
        "ON",
        "True",
        "n",
        "No",
        "off",
        "Off",
        "FALSE",
        "!!bool yes",
        "~",
    ]
    numbers = ["80", "0120", "0x50", "0b1010000", "8_0", "+80", "80.0"]
    merges = ["{unschedulable: no, <<: *x}", "{<<: *x, unschedulable: no}", "{<<: [{unschedulable: no}, *x]}"]
    specs = [("Node", f"{{unschedulable: {word}}}") for word in words] + [("Node", spec) for spec in merges]
    specs += [("Service", f"{{ports: [{{port: {number}}}]}}") for number in numbers]
    text = "".join(
        f"---\napiVersion: v1\nkind: {kind}\nmetadata: {{name: n{n}}}\n"
        f"x: &x {{unschedulable: on}}\nspec: {spec}\n"
        for n, (kind, spec) in enumerate(specs)
    ).encode()
    command = [binary("kubectl"), f"--kubeconfig={os.devnull}", "annotate", "--local", "-f-", "a-", "-ojson"]
    as_json = subprocess.run(command, input=text, capture_output=True, check=True, env=isolated_env()).stdout
    found = read(text)
    assert found == read(as_json)
    assert sum(node.cordoned for node in found["nodes"]) == 10 and len(found["services"]) == len(numbers)


@settings(max_examples=300)
@given(
    st.sampled_from(TEXTS),
    st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 9), st.sampled_from(PIECES))),
)
def test_damaged_text_is_read_or_refused_in_one_line(read, data, edits):
    for position, length, piece in edits:
        start = position % (len(data) + 1)
        data = data[:start] + piece + data[start + length :]
    outcome(read, data)


@settings(max_examples=200)
@given(st.lists(st.integers(0, 20), min_size=1, max_size=6), VALUES)
def test_any_value_in_any_field_is_read_or_refused_in_one_line(read, path, value):
    whole = json.loads(TEXTS[0])
    parent, key = whole, "items"
    for step in path:
        if (child := parent[key]) and isinstance(child, dict | list):
            keys = list(child) if isinstance(child, dict) else range(len(child))
            parent, key = child, keys[step % len(keys)]
    parent[key] = value
    for text in (json.dumps(whole), yaml.dump(whole, Dumper=yaml.CSafeDumper)):
        outcome(read, text.encode())


@settings(max_examples=200)
@given(VALUES, st.booleans())
def test_the_structure_is_that_of_pyyaml(value, flow):
    def as_text(value):
        if isinstance(value, dict):
            return {key: as_text(each) for key, each in value.items()}
        if isinstance(value, list):
            return [as_text(each) for each in value]
        return value if isinstance(value, str | None) else json.dumps(value)

    document = [value, value]  # a repeated collection is written as an alias
    assert list(yaml_documents(yaml.safe_dump(document, default_flow_style=flow))) == [as_text(document)]
