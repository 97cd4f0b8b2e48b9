"""CustomResourceDefinitions, generated from the types in `dispatcher.api`."""

import inspect
from typing import Any, NamedTuple

from msgspec import inspect as types

from dispatcher.api import names, quantity, v1beta1
from dispatcher.api.documents import Json
from dispatcher.api.meta import Object, plain
from dispatcher.api.multikueue import MultiKueueCluster, MultiKueueConfig
from dispatcher.api.provisioning import ProvisioningRequestConfig
from dispatcher.api.queues import (
    AdmissionCheck,
    ClusterQueue,
    Cohort,
    FlavorFungibility,
    LocalQueue,
    Preemption,
    ResourceFlavor,
    WorkloadPriorityClass,
)
from dispatcher.api.topology import Topology
from dispatcher.api.workload import Workload


def _column(name: str, path: str, type: str = "string", *, wide: bool = False) -> Json:
    return {"name": name, "jsonPath": path, "type": type} | ({"priority": 1} if wide else {})


def _condition(name: str, type: str, field: str = "status", *, wide: bool = False) -> Json:
    return _column(name, f".status.conditions[?(@.type=='{type}')].{field}", wide=wide)


def _frozen_under_quota(field: str) -> Json:
    holds = "has({0}.status) && has({0}.status.admission)"
    present = f"has(self.spec.{field}) == has(oldSelf.spec.{field})"
    same = f"!has(self.spec.{field}) || self.spec.{field} == oldSelf.spec.{field}"
    reserved = f"{holds.format('self')} && {holds.format('oldSelf')}"
    return {
        "rule": f"!({reserved}) || ({present} && ({same}))",
        "message": f"spec.{field} cannot change while the Workload holds quota",
    }


class _Presentation(NamedTuple):
    short_names: tuple[str, ...]
    columns: tuple[Json, ...] = ()


_AGE = _column("Age", ".metadata.creationTimestamp", "date")
_PENDING = _column("Pending Workloads", ".status.pendingWorkloads", "integer")

KINDS: dict[type[Object], _Presentation] = {
    Workload: _Presentation(
        ("kwl", "kueueworkload", "kueueworkloads"),
        (
            _column("Queue", ".spec.queueName"),
            _column("Reserved in", ".status.admission.clusterQueue"),
            _condition("Admitted", "Admitted"),
            _condition("Finished", "Finished"),
            _AGE,
            _column("Cluster", ".status.clusterName", wide=True),
            _condition("Quota", "QuotaReserved", "message", wide=True),
        ),
    ),
    ClusterQueue: _Presentation(
        ("cq",),
        (
            _column("Cohort", ".spec.cohortName"),
            _column("Strategy", ".spec.queueingStrategy", wide=True),
            _PENDING,
            _column("Admitted Workloads", ".status.admittedWorkloads", "integer", wide=True),
            _condition("Active", "Active", wide=True),
        ),
    ),
    LocalQueue: _Presentation(
        ("queue", "queues", "lq"),
        (
            _column("ClusterQueue", ".spec.clusterQueue"),
            _PENDING,
            _column("Admitted Workloads", ".status.admittedWorkloads", "integer"),
        ),
    ),
    Cohort: _Presentation(("co",), (_column("Parent", ".spec.parentName"), _AGE)),
    ResourceFlavor: _Presentation(("flavor", "flavors", "rf")),
    WorkloadPriorityClass: _Presentation(("wpc",), (_column("Value", ".value", "integer"),)),
    AdmissionCheck: _Presentation(("ac",), (_condition("Active", "Active"), _AGE)),
    Topology: _Presentation(()),
    ProvisioningRequestConfig: _Presentation(()),
    MultiKueueConfig: _Presentation(("mkconf",)),
    MultiKueueCluster: _Presentation(
        ("mkc",),
        (
            _condition("Connected", "Active"),
            _AGE,
            _condition("Message", "Active", "message", wide=True),
        ),
    ),
}


def crd_name(kind: type[Object]) -> str:
    return f"{kind.resource.plural}.{kind.resource.group}"


def crd(kind: type[Object]) -> Json:
    resource, (short_names, columns) = kind.resource, KINDS[kind]
    root = _schema(types.type_info(kind))
    root["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
    }
    version: Json = {"name": resource.version, "served": True, "storage": True}
    if "status" in root["properties"]:
        version["subresources"] = {"status": {}}
    if columns:
        version["additionalPrinterColumns"] = list(columns)
    if kind is Workload:
        # Each CEL rule costs the API server time on every write, so there are few.
        root["x-kubernetes-validations"] = [_frozen_under_quota("queueName")]
        root["required"] = ["spec"]
        version["selectableFields"] = [{"jsonPath": ".status.admission.clusterQueue"}]
    versions = [version | {"schema": {"openAPIV3Schema": root}}]
    # A version that is served costs a watch cache, which would decode every write of a Workload.
    if kind is not Workload:
        versions.append(_refusing_version(resource.kind))
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": crd_name(kind)},
        "spec": {
            "group": resource.group,
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "names": {
                "kind": resource.kind,
                "listKind": f"{resource.kind}List",
                "plural": resource.plural,
                "singular": resource.kind.lower(),
                "shortNames": list(short_names),
            },
            "versions": versions,
        },
    }


def _refusing_version(kind: str) -> Json:
    """Serve `v1beta1` only to refuse its manifests, which kubectl would just call unknown."""
    message = v1beta1.CHANGE_VERSION.format(names.KUEUE_GROUP)
    root: Json = _any("object") | {
        "x-kubernetes-validations": [{"rule": "false", "message": message}]
    }
    for change in (each for each in v1beta1.CHANGES if each.kind == kind):
        *parents, field = change.path.split(".")
        node = root
        for step in parents:
            node = node.setdefault("properties", {}).setdefault(step, _any("object"))
        rule = f"self != '{change.value}'" if change.value else "false"
        refusal = {"x-kubernetes-validations": [{"rule": rule, "message": change.advice}]}
        node.setdefault("properties", {})[field] = _any(change.type) | refusal
    return {
        "name": v1beta1.VERSION,
        "served": True,
        "storage": False,
        "deprecated": True,
        "deprecationWarning": "hubq refuses writes in v1beta1, and shows v1beta2's fields",
        "schema": {"openAPIV3Schema": root},
    }


def _any(type: str) -> Json:
    details: Json = {
        "object": {"x-kubernetes-preserve-unknown-fields": True},
        "array": {"items": {"type": "string"}},
    }
    return {"type": type, **details.get(type, {})}


_SCALARS: dict[type[types.Type], Json] = {
    types.StrType: {"type": "string"},
    types.IntType: {"type": "integer"},
    types.BoolType: {"type": "boolean"},
    types.DateTimeType: {"type": "string", "format": "date-time"},
    # Validating pod templates would cost more than all else in a write.
    types.RawType: {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
    types.CustomType: {
        "anyOf": [{"type": "integer"}, {"type": "string"}],
        "x-kubernetes-int-or-string": True,
        "pattern": quantity.PATTERN,
        "maxLength": quantity.MAX_LENGTH,
    },
}


def _schema(of: types.Type) -> Json:
    match of:
        case types.Metadata():
            return _schema(of.type) | (of.extra_json_schema or {})
        case types.UnionType():
            (present,) = (each for each in of.types if not isinstance(each, types.NoneType))
            return _schema(present)
        case types.LiteralType():
            return {"type": "string", "enum": list(of.values)}
        case types.VarTupleType():
            return {"type": "array", "items": _schema(of.item_type)}
        case types.DictType():
            return {"type": "object", "additionalProperties": _schema(of.value_type)}
        case types.StructType():
            return _object(of)
        case _:
            return dict(_SCALARS[type(of)])


def _object(struct: types.StructType) -> Json:
    fields = [field for field in struct.fields if field.name not in Object.__struct_fields__]
    described: Json = {"type": "object"}
    if about := struct.cls.__dict__.get("__doc__"):
        described["description"] = inspect.cleandoc(about)
    described["properties"] = {
        field.encode_name: _schema(field.type) | _default(field.default) for field in fields
    }
    if required := [field.encode_name for field in fields if field.required]:
        described["required"] = required
    return described


def _default(value: Any) -> Json:
    """Return a field's CRD default. Empty defaults are left out, to keep stored objects small."""
    if isinstance(value, Preemption | FlavorFungibility):
        return {"default": {}}
    if isinstance(value, str | int | quantity.Quantity) and value:
        return {"default": plain(value)}
    return {}
