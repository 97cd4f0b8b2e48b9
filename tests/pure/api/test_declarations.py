import pytest
import yaml

from dispatcher.api.config import ConfigError, parse
from dispatcher.jobs import kinds
from tests.kinds.table import DECLARATION


def complaint_about(**sections):
    with pytest.raises(ConfigError) as error:
        parse(yaml.safe_dump(sections).encode())
    return str(error.value)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"suspend": "paused"}, ".suspend: 'paused' is not a path such as"),
        ({"suspend": ".spec.paused"}, ".suspend: "),
        ({"managedBy": "spec.*.managedBy"}, ".managedBy: "),
        ({"podSets": []}, ".podSets: "),
        ({"podSets": [{"template": "spec.*.a.*"}]}, ".podSets[0].template: "),
        ({"podSets": [{"template": "spec.a", "count": "spec.*.n"}]}, ".podSets[0].count: its *"),
        ({"failed": [{"path": "spec.phase"}]}, ".failed[0].path: "),
        ({"succeeded": [{"condition": "Done", "path": "status.a"}]}, ".succeeded[0]: needs either"),
        ({"apiVersion": "v1"}, ".apiVersion: "),
        ({"suspnd": "spec.a"}, ".suspnd: unknown key"),
        ({}, ": Job is declared twice"),
    ],
)
def test_a_mistake_in_a_declared_kind_is_refused_with_its_place(change, complaint):
    said = complaint_about(hubq={"kinds": [DECLARATION, DECLARATION | change]})
    assert said.startswith(f"hubq.kinds[1]{complaint}")


@pytest.mark.parametrize("second", ["pipelines.example.com", "A.v2.example.com"])
def test_an_external_framework_is_named_once_and_as_kueue_names_it(second):
    listed = ["A.v1.example.com", second]
    for section, value in (("integrations", listed), ("multiKueue", [{"name": n} for n in listed])):
        said = complaint_about(**{section: {"externalFrameworks": value}})
        assert said.startswith(f"{section}.externalFrameworks[1]: ") and second in said


def test_a_declared_kind_stands_beside_a_namesake_of_another_group():
    config, _ = parse(yaml.safe_dump({"hubq": {"kinds": [DECLARATION]}}).encode())
    jobs = [each.resource for each in kinds.enabled(config) if each.resource.kind == "Job"]
    assert [each.group for each in jobs] == ["batch", "example.com"]
