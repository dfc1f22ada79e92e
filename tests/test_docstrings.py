import inspect
import re
from pathlib import Path

import pytest

import skecog as se

MODULES = [se, se.datasets, se.images, se.inspection, se.io, se.metrics, se.plotting, se.rsa]
PUBLIC = {
    name: item
    for module in MODULES
    for name in module.__all__
    if inspect.isclass(item := getattr(module, name)) or inspect.isfunction(item)
}
API = (Path(__file__).parents[1] / "doc" / "api.rst").read_text(encoding="utf-8")
# Exported for skecog's other packages.
INTERNAL = {"Images", "as_size", "check_paired", "find_by_name", "paired", "read_images"}


@pytest.mark.parametrize("name", sorted(set(PUBLIC) - INTERNAL))
def test_everything_public_is_in_the_manual_with_its_parameters_and_an_example(name):
    text = inspect.getdoc(PUBLIC[name])
    described = re.findall(r"\w+", " ".join(re.findall(r"^([\w*, ]+) :", text, re.MULTILINE)))
    assert set(inspect.signature(PUBLIC[name]).parameters) <= set(described)
    assert ">>> " in text
    assert re.search(rf"\b{name}$", API, re.MULTILINE)
