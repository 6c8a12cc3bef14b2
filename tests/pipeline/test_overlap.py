import threading

import pytest

from collstream.pipeline.overlap import out_of_turn, run_overlapped


def test_jobs_meet_out_of_turn_and_nowhere_else():
    meeting, running, most = threading.Barrier(2), [], []

    def job(name):
        for _ in range(20):
            running.append(name)
            threading.Event().wait(0.001)
            most.append(len(running))
            running.remove(name)
            with out_of_turn():
                meeting.wait(60)
        return name

    assert run_overlapped(lambda: job("a"), lambda: job("b")) == ["a", "b"]
    assert set(most) == {1}


@pytest.mark.parametrize("failing", [0, 1])
def test_a_failure_is_raised_once_the_other_job_has_ended(failing):
    ended = []

    def fail():
        with out_of_turn():
            raise ValueError("broken")

    jobs = [lambda: ended.append(threading.Event().wait(0.05))]
    jobs.insert(failing, fail)
    with pytest.raises(ValueError, match="broken"):
        run_overlapped(*jobs)
    assert ended
    assert run_overlapped(int, str) == [0, ""]
