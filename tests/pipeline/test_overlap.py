import threading

import pytest

from collstream.pipeline.overlap import map_overlapped, out_of_turn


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

    assert map_overlapped(job, "ab") == ["a", "b"]
    assert set(most) == {1}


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
        map_overlapped(job, [0, 1])
    assert ended == [1 - failing]
    assert map_overlapped(str, [1, 2, 3]) == ["1", "2", "3"]
