import re
import subprocess
import sys

from support.compose import ROOT
from support.kafka import wait_for


def test_the_manuals_snippet_replays_a_label_that_came_too_early(site):
    site.add_worker("devices", early_label_seconds=1)
    site.send([("pump", {"id": 1, "label": "fault"}), ("pump", "not JSON")])
    wait_for("two dead letters", lambda: len(site.read("dead-letters")) == 2)
    site.send([("pump", {"id": 1, "features": {"heat": 80}})])
    wait_for("the record", lambda: site.counts() == {"pump": (1, 0)})

    [snippet] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/operating.md").read_text(), re.DOTALL)
    snippet = snippet.replace("127.0.0.1:9092", site.settings["brokers"])
    snippet = snippet.replace("collstream.dead-letters", site.topic("dead-letters"))
    done = subprocess.run([sys.executable, "-c", snippet], capture_output=True, text=True, timeout=120)

    assert done.stdout == "Next time, start at offset 2\n", done.stderr
    wait_for("the label", lambda: site.counts() == {"pump": (1, 1)})
    assert len(site.read("dead-letters")) == 2
