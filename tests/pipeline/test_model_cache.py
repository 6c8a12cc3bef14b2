from collections import Counter

import pytest

from collstream.pipeline.backtest.driver import Driver, Incoming
from collstream.pipeline.backtest.warm_up import sample_messages
from collstream.pipeline.devices.model_cache import ModelCache
from collstream.pipeline.stages.protocol import MAX_ROW_BYTES


@pytest.fixture(scope="module")
def models():
    driver = Driver(partitions=1)
    driver.send(sample_messages(600))
    return dict(driver._models.scan(b""))


def test_a_bad_model_is_counted_and_its_slot_keeps_the_last_good_one(models):
    model_cache, fleet = ModelCache(counters := Counter()), models[b"fleet"]
    model_cache.receive(b"fleet", fleet)
    good = model_cache.shared
    for key, value in [
        (b"fleet", b"junk"),
        (b"fleet", fleet[:-1]),
        (b"fleet", fleet[:4] + b"\xff\xff" + fleet[6:]),
        (b"fleet", bytes(MAX_ROW_BYTES + 1)),
        (b"fleet", models[b"forest"]),
        (None, fleet),
    ]:
        model_cache.receive(key, value)
    skipped = {key[1]: count for key, count in counters.items() if key[0] == "models_skipped_total"}
    assert skipped == {"corrupt": 2, "newer": 1, "oversized": 1, "slot": 2}
    assert model_cache.shared is good


def test_a_tombstone_withdraws_a_devices_published_model():
    driver = Driver(partitions=1)
    driver.send(sample_messages(600))
    device = next(iter(driver._model_cache.shared.peers.values())).device
    driver.send([Incoming(device.encode(), None)])
    driver.checkpoint()
    assert device not in {peer.device for peer in driver._model_cache.shared.peers.values()}


def test_a_deployment_that_has_seen_one_class_says_so(caplog):
    driver = Driver(partitions=1)
    driver.send([Incoming(b"pump", b'{"features": {"heat": 1}, "label": "fault"}')] * 300)
    assert caplog.text.count("COLLSTREAM_ASSUME_LABEL") == 1
    assert dict(driver._model_cache.gauges())["classes",] == 1
