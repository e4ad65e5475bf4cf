"""How a resource records its owner. Both forms are stored in clouds, so neither may change.

Labels are for clouds that restrict values as Kubernetes does: a value that does not fit is hashed.
Tags are for clouds that take any text: they hold each value whole.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping

from lbsync.provider import Owner, Refused

UID_LABEL = "lbsync.io/uid"
_CLUSTER = "lbsync.io/cluster"
_CLASS = "lbsync.io/class"
_SERVICE = "lbsync.io/service"
FORMAT_LABEL = "lbsync.io/format"
FORMAT = "1"
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", re.ASCII)


def identity_hash(owner: Owner, length: int) -> str:
    """Hexadecimal digits for the name of a resource, so that creating it twice makes no twin."""
    return hashlib.sha256(json.dumps(owner.identity).encode()).hexdigest()[:length]


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]


def label_value(text: str) -> str:
    """`text` if a Kubernetes-style label can hold it; else what fits of it, and a hash of the whole."""
    if _LABEL_VALUE.fullmatch(text):
        return text
    return f"{re.sub('[^A-Za-z0-9.]+', '-', text)[:50]}-{digest(text)}".lstrip(".-")


def instance_labels(cluster: str, class_name: str) -> dict[str, str]:
    return {_CLUSTER: label_value(cluster), _CLASS: label_value(class_name)}


def identity_labels(owner: Owner) -> dict[str, str]:
    return instance_labels(owner.cluster, owner.class_name) | {UID_LABEL: label_value(owner.uid)}


def owner_labels(owner: Owner) -> dict[str, str]:
    names = {"lbsync.io/namespace": label_value(owner.namespace), "lbsync.io/name": label_value(owner.name)}
    return {FORMAT_LABEL: FORMAT} | identity_labels(owner) | names


def recorded_owner(labels: Mapping[str, str], cluster: str, class_name: str) -> Owner | None:
    """The owner that `labels` name. A hashed value is restored if it is the given cluster's or class's."""
    if UID_LABEL not in labels:
        return None

    def read(key: str, plain: str = "") -> str:
        value = labels.get(f"lbsync.io/{key}", "")
        return plain if value == label_value(plain) else value

    return Owner(
        cluster=read("cluster", cluster),
        class_name=read("class", class_name),
        namespace=read("namespace"),
        name=read("name"),
        uid=read("uid"),
    )


def owners_in(found: Iterable[Owner | None], cluster: str, class_name: str) -> list[Owner]:
    """Each of that cluster and class, once."""
    return list(
        {o.uid: o for o in found if o and (o.cluster, o.class_name) == (cluster, class_name)}.values()
    )


def require_known_format(labels: Mapping[str, str], what: str) -> None:
    if (found := labels.get(FORMAT_LABEL, FORMAT)) != FORMAT:
        raise Refused(f"{what} has {FORMAT_LABEL}={found}, and this release writes {FORMAT}; upgrade lbsync")


def owner_tags(owner: Owner) -> dict[str, str]:
    return {
        FORMAT_LABEL: FORMAT,
        _CLUSTER: owner.cluster,
        _CLASS: owner.class_name,
        UID_LABEL: owner.uid,
        _SERVICE: f"{owner.namespace}/{owner.name}",
    }


def tagged_owner(tags: Mapping[str, str]) -> Owner | None:
    if not tags.keys() >= {_CLUSTER, _CLASS, UID_LABEL}:
        return None
    namespace, _, name = tags.get(_SERVICE, "").partition("/")
    return Owner(
        cluster=tags[_CLUSTER],
        class_name=tags[_CLASS],
        namespace=namespace,
        name=name,
        uid=tags[UID_LABEL],
    )


def belongs_to(owner: Owner, tags: Mapping[str, str]) -> bool:
    """Raises Refused for tags in a format that this release does not know, unless they name another."""
    if (found := tagged_owner(tags)) and found.identity != owner.identity:
        return False
    require_known_format(tags, "a resource of this Service")
    return found is not None
