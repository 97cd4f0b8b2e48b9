"""The topology that a pod template asks for. hubq only carries it to a Kueue worker."""

from msgspec import Raw, convert

from dispatcher.api.documents import Json, dig
from dispatcher.api.meta import ABSENT, raw

# Each annotation, and its field in a pod set's `topologyRequest`.
FIELDS = {
    "kueue.x-k8s.io/podset-required-topology": "required",
    "kueue.x-k8s.io/podset-preferred-topology": "preferred",
    "kueue.x-k8s.io/podset-unconstrained-topology": "unconstrained",
    "kueue.x-k8s.io/podset-slice-required-topology": "podSetSliceRequiredTopology",
    "kueue.x-k8s.io/podset-slice-size": "podSetSliceSize",
    "kueue.x-k8s.io/podset-group-name": "podSetGroupName",
}


def request_in(template: Json) -> Raw:
    annotations = convert(dig(template, "metadata.annotations", {}), dict[str, str])
    request: Json = {field: annotations[key] for key, field in FIELDS.items() if key in annotations}
    if "unconstrained" in request:
        request["unconstrained"] = request["unconstrained"] == "true"
    if (size := request.pop("podSetSliceSize", "")).isdecimal():
        request["podSetSliceSize"] = int(size[:10])
    return raw(request) if request else ABSENT
