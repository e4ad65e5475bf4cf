"""What the tests expect differently of Kubernetes 1.29, on which `make test-oldest` runs them."""

import pytest

from tests.lab.binaries import KUBERNETES

_OLD = KUBERNETES.startswith("1.29.")


def needs_1_30(feature):
    return pytest.mark.skipif(_OLD, reason=f"{feature} needs Kubernetes 1.30")


def ingress(ip, mode):
    """A Service's published address, as the API server keeps it."""
    return [{"ip": ip} if _OLD else {"ip": ip, "ipMode": mode}]
