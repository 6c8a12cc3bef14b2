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

    run_overlapped(job, "ab")
    assert most == [1] * 40


@pytest.mark.parametrize("failing", [0, 1])
def test_a_failure_is_raised_once_the_other_job_has_ended(failing):
    meeting, ended = threading.Barrier(2), []

    def job(number):
        with out_of_turn():
            meeting.wait(60)
            if number == failing:
                raise ValueError("broken")
            threading.Event().wait(0.05)
        ended.append(number)

    with pytest.raises(ValueError, match="broken"):
        run_overlapped(job, [0, 1])
    assert ended == [1 - failing]
    run_overlapped(ended.append, [2, 3, 4])
    assert ended[1:] == [2, 3, 4]
