"""Finds out who asks for a log, from the headers and the certificate of the hub's API server."""

import logging
import ssl
from typing import Any
from urllib.parse import unquote

from aiohttp import web

from dispatcher.api.core import ConfigMap
from dispatcher.api.documents import Json
from dispatcher.api.meta import decode
from dispatcher.install.log_relay import PROXY_AUTHORITY, PROXY_SETTINGS
from dispatcher.kube.client import Scope
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Refused

log = logging.getLogger(__name__)


class FrontProxy:
    def __init__(self, hub: Cluster, tls: ssl.SSLContext) -> None:
        self._tls = tls
        self._settings = hub.watch(ConfigMap, Scope(*PROXY_SETTINGS), tolerating=Refused)
        self._settings.listen(self._trust)

    def caller(self, request: web.Request) -> Json | None:
        """Return the caller as a SubjectAccessReview names one. None unless the API server asks."""
        # This is set only if TLS has verified the certificate.
        certificate: Any = request.get_extra_info("peercert")
        if not certificate:
            return None
        subject = dict(field for part in certificate["subject"] for field in part)
        allowed = self._listed("allowed-names")
        if allowed and subject.get("commonName") not in allowed:
            return None
        users = self._values(request, "username-headers")
        extra: dict[str, list[str]] = {}
        for prefix in map(str.lower, self._listed("extra-headers-prefix")):
            for header, value in request.headers.items():
                if header.lower().startswith(prefix):
                    extra.setdefault(unquote(header.lower().removeprefix(prefix)), []).append(value)
        uid = next(iter(self._values(request, "uid-headers")), "")
        groups = self._values(request, "group-headers")
        return {"user": users[0], "uid": uid, "groups": groups, "extra": extra} if users else None

    def _values(self, request: web.Request, setting: str) -> list[str]:
        return [each for name in self._listed(setting) for each in request.headers.getall(name, ())]

    def _listed(self, setting: str) -> list[str]:
        found = self._settings.named(PROXY_SETTINGS.name)
        text = found.data.get(f"requestheader-{setting}") if found else None
        return decode(text, list[str]) if text and text != "null" else []

    def _trust(self, old: ConfigMap | None, new: ConfigMap | None) -> None:
        if authority := new and new.data.get(PROXY_AUTHORITY):
            try:
                self._tls.load_verify_locations(cadata=authority)
            except ssl.SSLError as error:
                return log.warning("cannot relay logs: %s is unusable: %s", PROXY_AUTHORITY, error)
            self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
            # Calls to the webhook come without a certificate.
            self._tls.verify_mode = ssl.CERT_OPTIONAL
