"""Quota as text."""

import pytest

from dispatcher.api import amounts


def test_amounts_are_read_as_written_and_percentages_are_rounded_down():
    gpus, cpus, memory = amounts.parse(" a100:nvidia.com/gpu=33.4% ,cpu=1.5,,memory=1Gi\r\n")
    assert (gpus.flavor, gpus.resource, gpus.out_of(8)) == ("a100", "nvidia.com/gpu", 2)
    assert (cpus.flavor, cpus.out_of(0), memory.out_of(0)) == ("", 1500, 2**30)
    assert amounts.as_text([gpus, cpus]) == "a100:nvidia.com/gpu=33.4%,cpu=1.5"


def test_an_amount_for_a_flavor_goes_before_one_for_any():
    stated = amounts.parse("a100:cpu=1,cpu=2")
    assert [amounts.applying_to((f, "cpu"), stated).text for f in ("a100", "h100")] == ["1", "2"]
    assert amounts.applying_to(("a100", "memory"), stated) is None


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("16", "is not \\[FLAVOR:\\]RESOURCE=AMOUNT"),
        ("cpu=", "is not \\[FLAVOR:\\]RESOURCE=AMOUNT"),
        ("cpu=many", "many"),
        ("cpu=-1", "negative"),
        ("cpu=101%", "from 0% to 100%"),
        ("cpu=1e1%", "from 0% to 100%"),
        ("cpu=1,cpu=2", "given twice"),
        pytest.param("cpu=1," * 20_000, "longer than", id="long"),
    ],
)
def test_a_mistake_is_named(text, complaint):
    with pytest.raises(ValueError, match=complaint):
        amounts.parse(text)
