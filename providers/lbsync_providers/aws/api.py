"""Requests to AWS: one permit and one attempt each, with failures in lbsync's terms."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager
from typing import Any

import aiohttp
import msgspec
from aiobotocore.config import AioConfig
from aiobotocore.session import get_session
from botocore import exceptions, xform_name
from botocore.parsers import ResponseParserError

from lbsync.provider import ConfigError, ProviderError, Refused, Throttled, permit
from lbsync_providers._kit.errors import ApiError, ignoring, one_line
from lbsync_providers._kit.replies import Paging
from lbsync_providers._kit.resources import Json, batches
from lbsync_providers.aws.consistency import Creations

ARNS_BATCH = 20
_IAM_PREFIX = {"elbv2": "elasticloadbalancing", "ec2": "ec2"}
_CREATES = {
    "CreateLoadBalancer": "load balancer",
    "CreateSecurityGroup": "security group",
    "CreateTargetGroup": "target group",
}
_THROTTLED = {"Throttling", "ThrottlingException", "RequestLimitExceeded", "TooManyRequestsException", "429"}
_DENIED = {"AccessDenied", "AccessDeniedException", "UnauthorizedOperation"}
_BAD_CREDENTIALS = {
    "AuthFailure", "ExpiredToken", "ExpiredTokenException", "IncompleteSignature", "InvalidClientTokenId",
    "InvalidIdentityToken", "MissingAuthenticationToken", "RequestExpired", "SignatureDoesNotMatch",
    "UnrecognizedClientException",
}  # fmt: skip
_QUOTAS = {
    "SecurityGroupLimitExceeded", "TooManyListeners", "TooManyLoadBalancers",
    "TooManyRegistrationsForTargetId", "TooManyTargetGroups",
}  # fmt: skip
_REMEDIES = {
    "RulesPerSecurityGroupLimitExceeded": "raise that quota, use fewer source ranges, or for a node's group "
    "set the option backend-security-group",
    "TooManyTargets": "lower the option target-quota, or raise the quota in AWS",
} | dict.fromkeys(_QUOTAS, "raise that quota in AWS Service Quotas")
_CREDENTIALS_FIX = "give the pod an IAM role, or set AWS_PROFILE, or AWS_ACCESS_KEY_ID and its secret"


class QuotaReached(Refused):
    """The account may hold no more of something."""


class WouldWrite(Exception):
    """Raised in place of a write by a read-only Api."""


class Api:
    def __init__(self, clients: dict[str, Any], *, writable: bool = True) -> None:
        self._clients = clients
        self._writable = writable
        self.creations = Creations()

    @classmethod
    async def connect(cls, cleanup: AsyncExitStack) -> "Api":
        config = AioConfig(
            # A retry inside the SDK would escape the request budget and the leadership check.
            retries={"mode": "standard", "total_max_attempts": 1},
            connect_timeout=5,
            read_timeout=20,
            max_pool_connections=50,
        )
        region = os.environ.get("AWS_REGION") or None  # botocore alone reads only AWS_DEFAULT_REGION
        clients = {}
        with _translated("connect"):
            session = get_session()
            for service in _IAM_PREFIX:
                client = session.create_client(service, region_name=region, config=config)
                try:
                    clients[service] = await cleanup.enter_async_context(client)
                except ValueError:
                    raise ConfigError(
                        "aws: the region or endpoint is malformed; check AWS_REGION and AWS_ENDPOINT_URL"
                    ) from None
        return cls(clients)

    @property
    def region(self) -> str:
        return str(self._clients["elbv2"].meta.region_name)

    def read_only(self) -> "Api":
        return Api(self._clients, writable=False)

    async def elb(self, operation: str, **parameters: Any) -> Json:
        return await self._call("elbv2", operation, parameters)

    async def ec2(self, operation: str, **parameters: Any) -> Json:
        return await self._call("ec2", operation, parameters)

    async def elb_list(self, operation: str, key: str, **parameters: Any) -> list[Json]:
        """The items under `key` on every page."""
        return await self._pages("elbv2", operation, key, parameters, ("NextMarker", "Marker"))

    async def elb_existing(self, operation: str, key: str, parameter: str, arns: Sequence[str]) -> list[Json]:
        """The items for those of `arns` that still exist."""
        found: list[Json] = []
        for batch in batches(arns, ARNS_BATCH):
            with ignoring("LoadBalancerNotFound", "TargetGroupNotFound"):
                found += await self.elb_list(operation, key, **{parameter: batch})
                continue
            for arn in batch if len(batch) > 1 else ():  # one that is missing fails the request for all
                found += await self.elb_existing(operation, key, parameter, [arn])
        return found

    async def ec2_list(self, operation: str, key: str, filters: dict[str, Sequence[str]]) -> list[Json]:
        """The items under `key` on every page. Unlike a list of IDs, a filter may match nothing."""
        query = {"Filters": [{"Name": k, "Values": list(v)} for k, v in filters.items()], "MaxResults": 1000}
        return await self._pages("ec2", operation, key, query, ("NextToken", "NextToken"))

    async def _pages(
        self, service: str, operation: str, key: str, query: Json, token_names: tuple[str, str]
    ) -> list[Json]:
        in_reply, in_request = token_names
        paging = Paging(f"aws: {operation}")
        items: list[Json] = []
        while True:
            page = await self._call(service, operation, query)
            paging.count(msgspec.json.encode(page))
            items += page.get(key, ())
            if not page.get(in_reply):
                return items
            query = query | {in_request: page[in_reply]}

    async def _call(self, service: str, operation: str, parameters: Json) -> Json:
        write = not operation.startswith("Describe")
        if write and not self._writable:
            raise WouldWrite(operation)
        await permit(write=write)
        with _translated(f"{_IAM_PREFIX[service]}:{operation}"), self._noting(operation, parameters):
            reply: Json = await getattr(self._clients[service], xform_name(operation))(**parameters)
        return reply

    @contextmanager
    def _noting(self, operation: str, parameters: Json) -> Iterator[None]:
        """A creation may have happened, unless AWS said that the request was at fault."""
        kind, name = _CREATES.get(operation, ""), parameters.get("Name") or parameters.get("GroupName", "")
        first = bool(kind) and self.creations.asked(kind, name)
        try:
            yield
        except exceptions.ClientError as error:
            if first and _status(error) < 500:
                self.creations.gone(kind, name)
            raise


def pairs(mapping: dict[str, str]) -> list[Json]:
    """Tags and attributes, as AWS takes them."""
    return [{"Key": key, "Value": value} for key, value in mapping.items()]


def unpair(items: Sequence[Json]) -> dict[str, str]:
    return {item["Key"]: item.get("Value", "") for item in items}


def lacking(present: Mapping[str, str], wanted: Mapping[str, str]) -> list[Json]:
    return pairs({key: value for key, value in wanted.items() if present.get(key) != value})


@contextmanager
def _translated(action: str) -> Iterator[None]:
    """The SDK's own messages are left out: they can quote URLs, files and a credential helper's output."""
    try:
        yield
    except exceptions.ClientError as error:
        raise _from_reply(action, error) from None
    except exceptions.NoRegionError:
        raise ConfigError("aws: no region is set; set AWS_REGION, for example to eu-west-1") from None
    except exceptions.ProfileNotFound:
        raise ConfigError("aws: the profile does not exist; correct or unset AWS_PROFILE") from None
    except (exceptions.ConfigParseError, exceptions.InvalidConfigError):
        raise ConfigError("aws: the AWS config or credentials file is invalid; correct it") from None
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
        raise ConfigError(f"aws: found no complete credentials; {_CREDENTIALS_FIX}") from None
    except (exceptions.CredentialRetrievalError, exceptions.SSOError, exceptions.TokenRetrievalError) as e:
        raise ProviderError(f"aws: cannot get credentials ({type(e).__name__}); {_CREDENTIALS_FIX}") from None
    except (FileNotFoundError, PermissionError) as error:
        raise ConfigError(f"aws: cannot open {error.filename}, which the AWS settings name") from None
    except (exceptions.BotoCoreError, ResponseParserError, aiohttp.ClientError, OSError) as error:
        raise ProviderError(
            f"aws: {action} got no usable reply ({type(error).__name__}); "
            "check the network, AWS_REGION and AWS_ENDPOINT_URL"
        ) from None


def _status(error: Any) -> int:
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


def _from_reply(action: str, error: Any) -> ProviderError:
    details = error.response.get("Error", {})
    status = _status(error)
    code = details.get("Code") or str(status)
    if code in _THROTTLED:
        return Throttled(f"aws: {action} was throttled", retry_after=1)
    # A reply about a signature quotes the request, session token and all.
    if code in _BAD_CREDENTIALS or (error.operation_name.startswith("AssumeRole") and status < 500):
        return ConfigError(f"aws: the credentials were rejected ({code}); {_CREDENTIALS_FIX}")
    text = one_line(details.get("Message") or "", 8192)  # long enough to name a batch of instances
    if code in _DENIED:
        named = re.search(r"perform: (\w+:\w+)", text)  # may be one that AWS calls on the role's behalf
        denied = named[1] if named else action
        why = "" if denied == action else f", which AWS needs for {action}"
        return ConfigError(
            f"aws: not allowed to call {denied}; grant the role that action{why}, "
            "and compare its policy with deploy/aws/iam-policy.json"
        )
    message = f"aws: {action} failed with {code}: {text}"
    if code in _REMEDIES:
        return QuotaReached(f"{message.rstrip('.')}; {_REMEDIES[code]}")
    return ApiError(message, code)
