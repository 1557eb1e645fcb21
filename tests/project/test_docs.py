"""The docs keep up with the product."""

import re
import runpy

import pytest
import yaml

import atari_pb
from atari_pb import objectives
from tests.support.studies import ROOT

MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "results" / "README.md", *MANUAL]


def test_the_reference_is_current_and_has_every_key():
    page = runpy.run_path(str(ROOT / "docs" / "make_settings.py"))["page"]()
    assert page == (ROOT / "docs" / "settings.md").read_text(), "run python docs/make_settings.py"
    for name, value in yaml.safe_load((ROOT / "config.yaml").read_text()).items():
        is_section = isinstance(value, dict) and name not in ("variants", "datasets", "method_settings")
        for key in (f"{name}.{inner}" for inner in value) if is_section else [name]:
            assert re.search(rf"^\| `{key}[`.]", page, re.MULTILINE), key


def test_the_api_reference_is_current_and_has_every_public_name():
    page = runpy.run_path(str(ROOT / "docs" / "make_api.py"))["page"]()
    assert page == (ROOT / "docs" / "api.md").read_text(), "run python docs/make_api.py"
    assert {*atari_pb.__all__, *objectives.__all__} <= set(re.findall(r"^### `(\w+)`", page, re.MULTILINE))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_index_lists_every_page():
    listed = re.findall(r"\]\(([\w-]+\.md)\)", (ROOT / "docs" / "README.md").read_text())
    assert {page.name for page in MANUAL} == {"README.md", *listed}


def test_every_image_is_on_a_page():
    text = "".join(page.read_text() for page in PAGES)
    assert not [image.name for image in (ROOT / "docs" / "images").iterdir() if f"images/{image.name})" not in text]
