"""An API server in memory. `test_contract.py` holds it to the behaviour of a real one."""

import itertools
import re
from collections import defaultdict
from typing import NamedTuple
from urllib.parse import unquote

from msgspec import json

from dispatcher.api.documents import dig
from dispatcher.jobs.submission import timestamp
from dispatcher.kube.transport import Response
from tests.simulation import validation

PATH = re.compile(
    r"/(?:api|apis/[^/]+)/[^/]+/(?:namespaces/([^/]+)/)?([^/]+)(?:/([^/]+))?(/status)?"
)
TERM = re.compile(r"([^,!=]+)(!=|=|)([^,]*)")
WITH_STATUS = (
    "jobs pods pytorchjobs workloads clusterqueues localqueues cohorts admissionchecks "
    "multikueueclusters provisioningrequests statefulsets leaderworkersets"
)
# This label names the job that a pod belongs to, wherever it runs.
SUBMISSION = "submission"
# The one user who may write the status of jobs.
OPERATOR = "operator"
FOREGROUND, ORPHAN = "foregroundDeletion", "orphan"


class Refusal(Exception):
    def response(self):
        code, message = self.args
        return Response(code, json.encode({"kind": "Status", "code": code, "message": message}))


class Change(NamedTuple):
    version: int
    plural: str
    old: dict | None
    new: dict | None


class Selection(NamedTuple):
    plural: str
    namespace: str
    # Each term is a key, an operator, which may be empty, and a value.
    fields: list
    labels: list

    @classmethod
    def of(cls, request):
        namespace, plural, *_ = PATH.fullmatch(request.path).groups("")
        fields, labels = (
            TERM.findall(request.query.get(selector, ""))
            for selector in ("fieldSelector", "labelSelector")
        )
        return cls(plural, namespace, fields, labels)

    def covers(self, document):
        metadata = document["metadata"] if document else None
        labels = metadata.get("labels", {}) if metadata else {}
        return bool(
            metadata
            and self.namespace in ("", metadata.get("namespace"))
            and all(_meets(dig(document, path, ""), *term) for path, *term in self.fields)
            and all(_meets(labels.get(key), *term) for key, *term in self.labels)
        )

    def event(self, change):
        """The line that a watch of this selection gets for a change, if any."""
        was, now = self.covers(change.old), self.covers(change.new)
        if now:
            return json.encode({"type": "MODIFIED" if was else "ADDED", "object": change.new})
        if was:
            last = with_metadata(change.old, resourceVersion=str(change.version))
            return json.encode({"type": "DELETED", "object": last})
        return None


def _meets(found, operator, value):
    return (found == value) == (operator == "=") if operator else found is not None


def with_metadata(document, **changes):
    return document | {"metadata": merged(document["metadata"], changes)}


def merged(target, patch):
    """RFC 7386. Stored documents are never changed in place, so they can be shared."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result


def key_of(document):
    return document["metadata"].get("namespace", ""), document["metadata"]["name"]


def uid_of(document):
    return document["metadata"]["uid"]


def owners_of(document):
    return [each["uid"] for each in dig(document, "metadata.ownerReferences", [])]


def labels_of(document):
    return dig(document, "metadata.labels", {})


def deleting(document):
    return "deletionTimestamp" in document["metadata"]


class Server:
    def __init__(self, name, clock):
        self.name, self.clock = name, clock
        self.objects = defaultdict(dict)
        self.version = 1
        # Each is called with every change. Watches come and go, and have a list for each kind.
        self.observers, self.watches = [], defaultdict(list)
        self._history, self._compacted = [], 0
        # By its token, the rest of each list that is being read in pages.
        self._unread, self._tokens = {}, itertools.count(1)
        # By namespace: the ends of the paths to which writes get a 500, and its message.
        self.broken = {}
        # The answer to whoever asks about their own rights.
        self.allows_all = True
        # It raises a Refusal, as a role or an admission policy would.
        self.authorize = lambda request, plural, key: None

    def handle(self, request):
        namespace, plural, name, status = PATH.fullmatch(request.path).groups("")
        key, body = (namespace, unquote(name)), json.decode(request.body or b"{}")
        try:
            ends, message = self.broken.get(namespace, ((), ""))
            if request.method != "GET" and plural + status in ends:
                raise Refusal(500, message)
            self.authorize(request, plural, key)
            match request.method:
                case "POST" if plural == "subjectaccessreviews":
                    reply = body | {"status": {"allowed": body["spec"]["user"] == OPERATOR}}
                case "POST" if plural == "selfsubjectaccessreviews":
                    reply = body | {"status": {"allowed": self.allows_all}}
                case "GET":
                    reply = self._get(plural, key) if name else self._list(request)
                case "POST":
                    reply = self.create(plural, body)
                case "PATCH":
                    reply = self.patch(plural, key, body, status=bool(status))
                case "PUT":
                    reply = self.replace(plural, key, body)
                case "DELETE" if request.query.get("dryRun"):
                    reply = self._get(plural, key)
                case "DELETE":
                    reply = self.delete(plural, key, body)
        except Refusal as refusal:
            return refusal.response()
        return Response(200, json.encode(reply))

    def changes_since(self, version):
        """None if they have been compacted away."""
        if version < self._compacted:
            return None
        return (
            self._history[len(self._history) - (self.version - version) :]
            if version < self.version
            else []
        )

    def compact(self):
        self._history, self._compacted = [], self.version

    def create(self, plural, document):
        if key_of(document) in self.objects[plural]:
            raise Refusal(409, f'{plural} "{key_of(document)[1]}" already exists')
        uid, now = f"{self.name}-{self.version + 1}", timestamp(self.clock())
        document = with_metadata(document, uid=uid, creationTimestamp=now, generation=1)
        if plural in WITH_STATUS.split():
            document = merged(document, {"status": None})
        if plural == "pods":
            document |= {"status": {"phase": "Pending"}}
        return self._store(plural, None, document)

    def patch(self, plural, key, patch, status=False):
        old = self._get(plural, key)
        self._require(old, resourceVersion=dig(patch, "metadata.resourceVersion"))
        if plural in WITH_STATUS.split():
            patch = {part: change for part, change in patch.items() if (part == "status") == status}
        new = merged(old, patch)
        if dig(new, "metadata.finalizers") == []:
            new = with_metadata(new, finalizers=None)
        if dig(new, "metadata.managedFields") == [{}]:
            new = with_metadata(new, managedFields=None)
        if new == old:
            return old
        for complaint in validation.complaints(plural, old, new):
            raise Refusal(422, complaint)
        if new.get("spec") != old.get("spec"):
            new = with_metadata(new, generation=old["metadata"]["generation"] + 1)
        return self._store(plural, old, new)

    def replace(self, plural, key, document):
        old, metadata = self._get(plural, key), document["metadata"]
        self._require(old, uid=metadata.get("uid"), resourceVersion=metadata["resourceVersion"])
        kept = ("uid", "creationTimestamp", "generation")
        new = with_metadata(document, **{field: old["metadata"][field] for field in kept})
        return old if new == old else self._store(plural, old, new)

    def delete(self, plural, key, options=None):
        old, options = self._get(plural, key), options or {}
        metadata = old["metadata"]
        self._require(old, **options.get("preconditions", {}))
        asked = {"Foreground": [FOREGROUND], "Orphan": [ORPHAN]}.get(
            options.get("propagationPolicy"), []
        )
        finalizers = list(dict.fromkeys(metadata.get("finalizers", []) + asked))
        grace = options.get("gracePeriodSeconds")
        if grace is None:
            grace = metadata.get(
                "deletionGracePeriodSeconds", dig(old, "spec.terminationGracePeriodSeconds", 30)
            )
        runs = dig(old, "spec.nodeName") and dig(old, "status.phase") in ("Pending", "Running")
        new = with_metadata(
            old,
            deletionTimestamp=metadata.get("deletionTimestamp", timestamp(self.clock())),
            deletionGracePeriodSeconds=grace if runs else 0,
            finalizers=finalizers or None,
        )
        return old if new == old else self._store(plural, old, new)

    def _get(self, plural, key):
        if key not in self.objects[plural]:
            raise Refusal(404, f'{plural} "{key[1]}" not found')
        return self.objects[plural][key]

    def _list(self, request):
        token, limit = request.query.get("continue"), int(request.query.get("limit", 0)) or None
        if token is None:
            selection = Selection.of(request)
            covered = filter(selection.covers, self.objects[selection.plural].values())
            version, items = self.version, sorted(covered, key=key_of)
        elif token in self._unread:
            version, items = self._unread.pop(token)
        else:
            raise Refusal(410, "the continue token has expired")
        metadata = {"resourceVersion": str(version)}
        if limit and len(items) > limit:
            metadata["continue"] = token = str(next(self._tokens))
            self._unread[token] = version, items[limit:]
        return {"metadata": metadata, "items": items[:limit]}

    def _require(self, stored, **expected):
        for field, value in expected.items():
            if value and stored["metadata"][field] != value:
                raise Refusal(409, f"the object has been modified: its {field} differs")

    def _store(self, plural, old, new):
        self.version += 1
        new = with_metadata(new, resourceVersion=str(self.version))
        metadata = new["metadata"]
        lingers = metadata.get("finalizers") or metadata.get("deletionGracePeriodSeconds")
        gone = "deletionTimestamp" in metadata and not lingers
        if gone:
            del self.objects[plural][key_of(new)]
        else:
            self.objects[plural][key_of(new)] = new
        change = Change(self.version, plural, old, None if gone else new)
        self._history.append(change)
        for listener in (*self.watches[plural], *self.observers):
            listener(change)
        return new
