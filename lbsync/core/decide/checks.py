"""Whether a load balancer's health check suits its Service."""

from lbsync.core.model.balancer import Balancer, BalancerSpec, HealthCheck

_KUBE_PROXY_PATHS = ("/healthz", "/livez")


def describe_check(check: HealthCheck) -> str:
    return f"the health check ({_kind(check)} on port {check.port})"


def is_blind(spec: BalancerSpec, balancer: Balancer) -> bool:
    """Whether a node with no endpoint of this Local Service may get its traffic."""
    if not (spec.local and spec.attach):
        return spec.local and balancer.blind_check
    tells = [
        _asks_kube_proxy(spec, each) or _asks_service(spec, balancer, each) for each in balancer.health_checks
    ]
    return balancer.blind_check or not (tells and all(tells))


def health_check_mismatch(spec: BalancerSpec, balancer: Balancer) -> str | None:
    """For an attached load balancer: what is wrong with its health check, if anything."""
    wanted = spec.health_check

    def suits(check: HealthCheck) -> bool:
        # A node whose only pod terminates still answers on the Service's ports.
        own_port_will_do = not (spec.local and wanted.path)
        return _asks_kube_proxy(spec, check) or (own_port_will_do and _asks_service(spec, balancer, check))

    wrong = [check for check in balancer.health_checks if not suits(check)]
    if balancer.health_checks and not wrong:
        return None
    found = f"checks port {wrong[0].port} by {_kind(wrong[0])}" if wrong else "has no check"
    right = f"HTTP GET {wanted.path} on port {wanted.port}" if wanted.path else f"nodePort {wanted.port}"
    policy = "Local" if spec.local else "Cluster"
    return f"The attached load balancer {found}; for this {policy} Service, set its health check to {right}."


def _asks_kube_proxy(spec: BalancerSpec, check: HealthCheck) -> bool:
    """Its ports accept connections on every node, and tell the truth only over plain HTTP."""
    # A healthCheckNodePort answers on any path.
    right_path = bool(check.path) if spec.local else check.path.partition("?")[0] in _KUBE_PROXY_PATHS
    right_port = bool(spec.health_check.path) and check.port == spec.health_check.port
    return right_port and right_path and check.protocol == "HTTP"


def _asks_service(spec: BalancerSpec, balancer: Balancer, check: HealthCheck) -> bool:
    return any(
        check.port == each.node_port or (balancer.passthrough and check.port == each.port)
        for each in spec.listeners
    )


def _kind(check: HealthCheck) -> str:
    if check.path:
        return f"{check.protocol} GET {check.path}"
    return "TCP" if check.protocol == "HTTP" else check.protocol
