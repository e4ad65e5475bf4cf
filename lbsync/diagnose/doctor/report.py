"""What the checks find. The field names and the names of the checks are public."""

from typing import Literal

from msgspec import Struct

from lbsync.core.model.objects import Service

Severity = Literal["error", "warning"]


class Finding(Struct, frozen=True):
    check: str
    severity: Severity
    object: str
    message: str
    fix: str


Remark = Finding | str
"""What a check yields. A sentence says what the input did not allow a verdict on."""


class Report(Struct):
    findings: list[Finding]
    unchecked: list[str]


def about(service: Service, check: str, severity: Severity, message: str, fix: str) -> Finding:
    return Finding(check, severity, f"Service/{service.key}", message, fix)
