"""The examples in docstrings and docs run, and the docs' generated page is current."""

import doctest
import importlib
import inspect
import re
from annotationlib import Format
from pathlib import Path

import pytest
import yaml

from monai_surg.engines import train
from monai_surg.engines.workflow.reference import settings_page
from tests.engines.tiny import tiny

ROOT = Path(__file__).parents[1]
WITH_EXAMPLES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in (ROOT / "monai_surg").rglob("*.py")
    if ">>> " in path.read_text(encoding="utf-8")
)


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert (failed, bool(attempted)) == (0, True)


@pytest.mark.parametrize("package", ["transforms", "networks", "losses", "metrics", "handlers", "engines"])
def test_public_classes_document_their_arguments(package):
    module = importlib.import_module(f"monai_surg.{package}")
    classes = [each for name in module.__all__ if inspect.isclass(each := getattr(module, name))]
    missing = [
        f"{each.__name__}.{name}"
        for each in classes
        if "__init__" in vars(each)
        for name in inspect.signature(each, annotation_format=Format.STRING).parameters
        if not re.search(rf"^\s+{name}: ", each.__doc__, re.MULTILINE)
    ]
    assert classes
    assert missing == []


def test_the_page_of_settings_is_what_the_command_prints():
    assert (ROOT / "docs" / "settings.md").read_text(encoding="utf-8") == settings_page()


def test_both_papers_methods_learn_on_stock_engines():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "monai.md").read_text(encoding="utf-8"), re.DOTALL)
    names = {}
    exec("\n".join(blocks), names)
    assert names["liver_dice"] > 0.8
    assert names["duct_iou"] > 0.4


def test_the_architectures_new_method_is_one_class_and_one_entry(dataset, tmp_path, monkeypatch):
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    code, entry = (re.search(rf"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("python", "yaml"))
    (tmp_path / "my_methods.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    settings = {"method": "entropy", "whole_frames": 0, **yaml.safe_load(entry)}
    run = train(**tiny("surgical_anatomy", dataset, tmp_path / "run", **settings))
    assert "train/entropy" in (run.folder / "private" / "tracking.jsonl").read_text()
    assert run.training["unlabelled_frames_used"] == 8
