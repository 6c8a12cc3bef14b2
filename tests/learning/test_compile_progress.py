import numba

from collstream.learning.compiled.progress import logged_compiling


def test_compiling_is_announced_once_and_a_warm_kernel_is_not(caplog):
    caplog.set_level("INFO", "collstream")
    double = numba.njit(lambda number: 2 * number)
    with logged_compiling():
        double(1), double(1.0)
    with logged_compiling():
        double(2)
    assert [message.split()[0] for message in caplog.messages] == ["Compiling"]
