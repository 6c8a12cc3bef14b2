"""What `make generate` writes must match the code."""

import json
import re
import runpy

import pytest

from collstream.agents.catalogue import CATALOGUE
from support.compose import ROOT

STALE = "run `make generate`"


@pytest.fixture(scope="module")
def tables():
    return runpy.run_path(str(ROOT / "docs/tables.py"))


@pytest.mark.parametrize("name", ["settings.md", "metrics.md", "operating.md"])
def test_a_page_has_its_whole_table(tables, name):
    page = ROOT / "docs" / name
    assert page.read_text() == tables["render"](page), STALE


def test_every_setting_in_the_source_is_on_the_page():
    sources = [path for path in ROOT.glob("[!.]*/**/*.py") if path.relative_to(ROOT).parts[0] not in ("build", "tests")]
    declared = {name for path in sources for name in re.findall(r"^    (\w+): .* = setting\(", path.read_text(), re.M)}
    listed = re.findall(r"^\| `COLLSTREAM_(\w+)`", (ROOT / "docs/settings.md").read_text(), re.M)
    assert sorted(name.lower() for name in listed) == sorted(declared)


def test_the_manual_and_the_deployment_name_only_settings_that_exist():
    paths = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("deploy/**/*.yml"), ROOT / "docker-compose.yml"]
    named = {name for path in paths for name in re.findall(r"COLLSTREAM_[A-Z_]+[A-Z]\b", path.read_text())}
    assert named <= set(re.findall(r"^\| `(\w+)`", (ROOT / "docs/settings.md").read_text(), re.M))


@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")  # Grafana 12 provisions the classic format.
def test_the_dashboard_is_current_and_explains_itself():
    script = runpy.run_path(str(ROOT / "deploy/grafana/dashboard.py"))
    text = script["OUTPUT"].read_text()
    assert text == script["render"](), STALE
    assert set(re.findall(r"collstream_(\w+)", text)) <= CATALOGUE.keys()
    for panel in json.loads(text)["panels"]:
        assert panel["type"] == "row" or (panel["description"] and panel["fieldConfig"]["defaults"]["unit"])
