import re
import subprocess

import pytest

from collstream.agents.catalogue import CATALOGUE
from support.compose import ROOT, tool

RULES, CASES = ROOT / "deploy/prometheus/alerts.yml", ROOT / "tests/deploy/alert_cases.yml"


@pytest.mark.deploy
@pytest.mark.parametrize(
    "arguments", [("check", "config", RULES.with_name("prometheus.yml")), ("test", "rules", CASES)]
)
def test_promtool_passes(arguments):
    done = subprocess.run([tool("promtool"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_fires_in_some_case():
    assert set(re.findall(r"alert: (\w+)", RULES.read_text())) == set(
        re.findall(r'alertname="(\w+)"', CASES.read_text())
    )


def test_the_rules_read_only_metrics_that_exist():
    assert set(re.findall(r"(?<![:\w])collstream_(\w+)", RULES.read_text())) <= CATALOGUE.keys()
