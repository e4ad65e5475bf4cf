"""An owned load balancer's listeners and their certificates."""

from lbsync.provider import Listener
from lbsync_providers._kit.errors import ApiError
from lbsync_providers._kit.resources import Json
from lbsync_providers.aws.annotations import invalid
from lbsync_providers.aws.api import Api
from lbsync_providers.aws.groups import forwards_to
from lbsync_providers.aws.tls import Tls

_BLAMED = {
    "CertificateNotFound": "ssl-cert",
    "TooManyCertificates": "ssl-cert",
    "UnsupportedCertificate": "ssl-cert",
    "SSLPolicyNotFound": "ssl-negotiation-policy",
}


class Listeners:
    def __init__(self, api: Api, tls: Tls) -> None:
        self._api = api
        self._tls = tls

    async def listen(self, balancer: str, listener: Json | None, route: Listener, group: str) -> None:
        """Makes the route's listener lead to the target group with this ARN."""
        try:
            if listener is None or not self._is_right(listener, route, group):
                listener = await self._write(balancer, listener, route, group)
            if route.port in self._tls.ports:
                await self._list_certificates(listener["ListenerArn"])
        except ApiError as error:
            if error.code in _BLAMED:
                raise invalid(_BLAMED[error.code], str(error).removeprefix("aws: ")) from None
            raise

    async def certificates(self, listener: str) -> list[Json]:
        return await self._api.elb_list("DescribeListenerCertificates", "Certificates", ListenerArn=listener)

    def _settings(self, route: Listener) -> Json:
        if route.port not in self._tls.ports:
            return {"Protocol": route.protocol}
        default = [{"CertificateArn": self._tls.certificates[0]}]
        return {"Protocol": "TLS", "SslPolicy": self._tls.policy, "Certificates": default}

    def _is_right(self, listener: Json, route: Listener, group: str) -> bool:
        arns = [{"CertificateArn": each["CertificateArn"]} for each in listener.get("Certificates", ())]
        present = listener | {"Certificates": arns}
        same = all(present.get(key) == value for key, value in self._settings(route).items())
        return same and forwards_to(listener) == {group}

    async def _write(self, balancer: str, listener: Json | None, route: Listener, group: str) -> Json:
        wiring = self._settings(route) | {"DefaultActions": [{"Type": "forward", "TargetGroupArn": group}]}
        if listener:
            if listener["Protocol"] == wiring["Protocol"] != "TLS":
                del wiring["Protocol"]
            reply = await self._api.elb("ModifyListener", ListenerArn=listener["ListenerArn"], **wiring)
        else:
            reply = await self._api.elb("CreateListener", LoadBalancerArn=balancer, Port=route.port, **wiring)
        return dict(reply["Listeners"][0])

    async def _list_certificates(self, listener: str) -> None:
        """Those beside the default one, which AWS may list among them too."""
        this = {"ListenerArn": listener}
        found = await self.certificates(listener)
        present = {each["CertificateArn"] for each in found if not each.get("IsDefault")}
        for arn in sorted(set(self._tls.certificates[1:]) - present):
            await self._api.elb("AddListenerCertificates", **this, Certificates=[{"CertificateArn": arn}])
        for arn in sorted(present - set(self._tls.certificates)):
            await self._api.elb("RemoveListenerCertificates", **this, Certificates=[{"CertificateArn": arn}])
