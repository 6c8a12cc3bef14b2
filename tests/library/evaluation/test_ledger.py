from collstream.library.evaluation.ledger import Answer, Ledger


def steps_to_score(records):
    ledger, steps = Ledger(), []
    ledger.add_answers([Answer(number, "pump", "ok", "ok", None, None, b"{}") for number in range(records)])
    ledger.add_lessons((number, "ok", number, None) for number in range(records))
    ledger._database.set_progress_handler(lambda: steps.append(1), 100)
    assert [row[-2] for row in ledger.scored()] == [None] + ["ok"] * (records - 1)
    ledger.close()
    return len(steps)


def test_the_work_of_scoring_one_device_grows_linearly():
    assert steps_to_score(2000) < 5 * steps_to_score(500)
