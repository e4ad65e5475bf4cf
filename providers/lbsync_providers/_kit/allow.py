"""The option `allow`. lbsync's credentials reach a whole account, and a Service's author must not."""

from fnmatch import fnmatchcase

from lbsync.provider import Options, Owner, Refused


class Allowed:
    def __init__(self, options: Options) -> None:
        self._rules = [item.lower().partition("=")[::2] for item in options.items("allow")]
        if not all(map(all, self._rules)):
            raise options.invalid("allow", "write it as NAMESPACE=VALUE,...; both sides take globs")

    def permits(self, owner: Owner, value: str) -> bool:
        namespace, value = owner.namespace, value.lower()
        return any(fnmatchcase(namespace, who) and fnmatchcase(value, it) for who, it in self._rules)

    def require(self, owner: Owner, what: str, value: str) -> None:
        if not self.permits(owner, value):
            raise Refused(
                f"{what}: namespace {owner.namespace} may not use {value}; to let it, add "
                f"{owner.namespace}={value} to the provider option allow"
            )
