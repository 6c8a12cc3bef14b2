"""Follows docs/tutorial.md, with the session's broker in place of `up --kafka-only`."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from support.kafka import environment, wait_for
from support.serving import Server

PAGE = (Path(__file__).parents[1] / "docs/tutorial.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_tutorial_leads_from_two_tables_to_an_alarm(site):
    def run(script):
        variables = environment(**site.settings) | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        done = subprocess.run(["bash", "-ec", script], cwd=site.folder, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def curl(script):
        return json.loads(run(script.replace("127.0.0.1:8080", f"--noproxy '*' 127.0.0.1:{server.port}")))

    (generate,), (backtest, go_live, feed, predict, list_alarms, label) = blocks("python"), blocks("sh")
    subprocess.run([sys.executable, "-c", generate], cwd=site.folder, check=True)

    scores = run(backtest)
    assert int(re.search(r"incidents caught +(\d+) of 30", scores)[1]) >= 24
    assert int(re.search(r"false alarms +(\d+)", scores)[1]) <= 5

    site.settings |= {name.lower(): value for name, value in re.findall(r"export COLLSTREAM_(\w+)=(\S+)", backtest)}
    restore, *background = go_live.splitlines()
    assert [line.split()[:2] for line in background] == [["collstream", "worker"], ["collstream", "serve"]]
    run(restore)
    site.add_worker(wait=False)
    server = Server(site, serve_timeout_seconds=300)
    run(feed)

    prediction = curl(predict)
    assert prediction["label"] == "worn"
    assert prediction["probabilities"]["worn"] > 0.7
    alarms = wait_for("the alarm", lambda: curl(list_alarms)["alarms"])
    assert [(alarm["device"], alarm["class"]) for alarm in alarms] == [("P-7", "worn")]
    assert "heat" in [reason["feature"] for reason in alarms[0]["reasons"]]
    assert curl(label)["topic"] == site.topic("records")
