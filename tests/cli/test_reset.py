from confluent_kafka import Consumer

from collstream.runtime.folder import claim_folder
from collstream.topics.admin import Admin
from support.kafka import wait_for


def join(site):
    consumer = Consumer(site.connection.confluent() | {"group.id": site.deployment.group("router")})
    consumer.subscribe([site.topic("records")])
    wait_for("an assignment", lambda: consumer.poll(0.1) or consumer.assignment())
    return consumer


def test_it_asks_and_then_deletes_only_the_deployments_own(site, tmp_path):
    site.settings |= {"data_dir": tmp_path, "record_topics": (readings := site.create_topic("readings"))}
    neighbour = site.create_topic("eu.records")  # Of a deployment whose name starts with this one's.
    site.ensure_topics()
    join(site).close()
    state, other = (tmp_path / site.deployment.name / name for name in ("devices-0", "devices-notes"))
    for folder in state, other:
        folder.mkdir(parents=True)
        (folder / "lock").touch()
    admin, topics = Admin(site.connection), [*site.deployment.own_topics, readings, neighbour]

    for answer in "", "n\n":
        declined = site.run("reset", input=answer)
        assert (declined.returncode, declined.stderr.count("\n")) == (1, 1)
        assert all(str(name) in declined.stdout for name in [*topics[:-2], site.deployment.group("router"), state])
        assert len(admin.describe(topics)) == len(topics) and state.exists()

    assert site.run("reset", input="y\n").returncode == 0
    assert admin.describe(topics).keys() == {readings, neighbour}
    assert (state.exists(), other.exists()) == (False, True)
    assert "nothing" in site.run("reset").stdout


def test_a_running_deployment_is_left_alone(site, tmp_path):
    site.ensure_topics()
    consumer = join(site)
    done = site.run("reset", "--yes", data_dir=tmp_path)
    consumer.close()
    assert done.returncode == 1 and "is running" in done.stderr
    claim_folder(tmp_path / site.deployment.name, "trainer")
    assert "a worker holds" in site.run("reset", "--yes", data_dir=tmp_path).stderr
    assert len(Admin(site.connection).describe(site.deployment.own_topics)) == len(site.deployment.own_topics)
