import json
import random
import subprocess

import pytest

from support.kafka import COLLSTREAM, environment, wait_for


def sent(site):
    return sorted(((message.key().decode(), json.loads(message.value())) for message in site.read("records")), key=repr)


def write_lines(path, *messages):
    path.write_text("".join(f"{each if isinstance(each, str) else json.dumps(each)}\n" for each in messages))
    return path


def test_a_table_arrives_in_our_own_format_with_its_topic_made(site, tmp_path):
    path = write_lines(tmp_path / "a.csv", "Device;At;Heat;junk;Label", "007;2020-01-01;1,5;x;1.0", "7;2020-01-02;;y;")
    done = site.run("feed", path, "--time", "at", "--ignore", "junk")
    assert (done.returncode, done.stdout) == (0, f"Sent 2 messages to {site.topic('records')}.\n")
    assert sent(site) == [
        ("007", {"time": 1_577_836_800_000, "features": {"Heat": 1.5}, "label": "1"}),
        ("7", {"time": 1_577_923_200_000, "features": {}}),
    ]
    # With the file's own times, retention would delete the history.
    assert all(message.timestamp()[1] > 1_600_000_000_000 for message in site.read("records"))


def test_one_bad_line_holds_back_the_whole_file_unless_skipped(site, tmp_path):
    good = [{"device": 4, "id": "r", "features": {"x": 1}}, {"device": "4", "id": "r", "label": "ok"}]
    path = write_lines(tmp_path / "a.jsonl", good[0], "", "{oops", {"features": {}}, good[1])
    site.ensure_topics()
    done = site.run("feed", path)
    assert (done.returncode, sent(site)) == (1, [])
    for expected in ("line 3: the message is not JSON", "line 4: device is missing", "2 refused, so nothing was sent"):
        assert expected in done.stderr
    assert "and skipped 2" in site.run("feed", path, "--skip-refused").stdout
    assert [(each.key(), json.loads(each.value())) for each in site.read("records")] == [(b"4", each) for each in good]


def test_a_failed_delivery_names_its_line_and_what_arrived(site, tmp_path):
    site.create_topic("records", max_message_bytes=2000)
    large = {"device": "a", "features": {"text": random.Random(0).randbytes(5000).hex()}}
    done = site.run("feed", write_lines(tmp_path / "a.jsonl", {"device": "a", "features": {}}, large), "--rate", 0.5)
    assert done.returncode == 1
    assert "cannot send line 2" in done.stderr
    assert "1 of 2 messages were delivered, among them all before line 2" in done.stderr
    assert len(sent(site)) == 1


def test_a_stopped_feed_says_exactly_how_far_it_came(site, tmp_path):
    path = write_lines(tmp_path / "a.csv", "x,label", *(f"{number},ok" for number in range(10_000)))
    site.ensure_topics()
    command = [*COLLSTREAM, "feed", path, "--rate", "20"]
    with subprocess.Popen(command, env=environment(**site.settings), stderr=subprocess.PIPE, text=True) as feed:
        try:
            wait_for("the first messages", lambda: sent(site))
        finally:
            feed.terminate()
        _, errors = feed.communicate()
    count = len(sent(site))
    assert feed.returncode == 130
    assert f"stopped; {count:,} of 10,000 messages were delivered, to line {count + 1}" in errors


@pytest.mark.parametrize(("name", "cause"), [("none.csv", "no such file"), ("empty.jsonl", "there is nothing to send")])
def test_errors_take_one_line(site, tmp_path, name, cause):
    (tmp_path / "empty.jsonl").touch()
    done = site.run("feed", tmp_path / name)
    assert (done.returncode, done.stderr) == (1, f"collstream: {tmp_path / name}: {cause}\n")
