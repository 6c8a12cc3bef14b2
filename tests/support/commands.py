"""Every command that speaks to Kafka, run in turn."""

import psutil

from collstream.topics.admin import Admin
from support.exports import hot_is_fault
from support.kafka import wait_for
from support.serving import Server


def every_command(site, user=lambda _: {}):
    """A record's whole journey, with each command logged in as `user(command)`. Returns all that they showed."""
    shown, file = [], site.folder / "history.csv"
    file.write_text("device,heat,label\n" + "".join(f"d,{n % 2},{'ab'[n % 2]}\n" for n in range(100)))

    def run(command, *arguments):
        done = site.run(command, *arguments, **user(command))
        assert done.returncode == 0, done.stderr
        shown.append(done.stdout + done.stderr)
        return done.stdout

    worker = site.add_worker(**user("worker"))
    site.send([("d", {"features": {"heat": 1}}), ("d", "junk"), ("d", {"features": {}})], "readings")
    run("feed", file)
    wait_for("the labels", lambda: '"records":102,"labels":100' in run("inspect", "--json"))
    wait_for("a forest", lambda: b"forest" in [message.key() for message in site.read("models")])
    assert "own:linear" in run("inspect", "d") and "heat" in run("doctor")
    assert (len(site.read("predictions")), len(site.read("dead-letters"))) == (102, 1)
    run("settings", "set", "thresholds=a=0.5")
    run("models", "add", "mine", hot_is_fault(site.folder / "m.onnx"), "--features=heat,load", "--classes=a,b")
    server = Server(site, **user("serve"))
    server.post("/v1/records", {"device": "d", "features": {}})
    assert (server.get("/v1/devices/d")["records"], server.get("/v1/alarms")["total"]) == (103, 0)
    server.stop()
    shown.append(server.log.read_text())
    run("demo", "--feed-only", "--seconds", 0.3, "--rate", 50, "--name", site.deployment.name)
    process = psutil.Process(worker.process.pid)
    shown += [worker.get("/metrics"), *(" ".join(each.cmdline()) for each in [process, *process.children(True)])]
    worker.stop()
    assert worker.process.returncode == 0
    if user("snapshot"):  # It logs in as the others do, so only its ACLs are worth the time.
        run("snapshot", "save", snapshot := site.folder / "snapshot")
        done = site.run("snapshot", "restore", snapshot, "--yes", **user("worker"))
        assert done.returncode == 0, done.stderr
    run("reset", "--yes", "--data-dir", worker.data_dir)
    assert not Admin(site.connection).describe(site.deployment.own_topics)
    return "\n".join([*shown, worker.log.read_text()])
