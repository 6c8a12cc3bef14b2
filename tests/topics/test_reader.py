from collstream.topics.reader import Reader
from support.kafka import wait_for


def test_only_committed_messages_are_read(site):
    topic, producer = site.create_topic("log"), site.producer(**{"transactional.id": site.topic("writer")})
    producer.init_transactions(60)
    for value, end in [("kept", producer.commit_transaction), ("aborted", producer.abort_transaction), ("open", None)]:
        producer.begin_transaction()
        producer.produce(topic, value)
        producer.flush(30)
        if end:
            end(30)
    assert [message.value() for message in site.read("log")] == [b"kept"]


def test_a_reader_starts_where_it_is_told_and_follows_the_topic(site):
    topic = site.create_topic("log")
    site.send([(None, "0"), (None, "1")], "log")
    with Reader(site.connection, site.deployment, topic, {0: 1}) as reader:
        assert [message.value() for message in reader.to_end()] == [b"1"]
        site.send([(None, "2")], "log")
        assert [message.value() for message in wait_for("a later message", reader.poll)] == [b"2"]
