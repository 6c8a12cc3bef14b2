import numpy as np
import pytest

from collstream import CollstreamError, sea, stagger


@pytest.mark.parametrize(
    ("generate", "shares"),
    [(stagger, [1 / 9, 5 / 9, 2 / 3, 1 / 9, 5 / 9]), (sea, [most**2 / 200 for most in (8, 9, 7, 9.5, 8)])],
)
def test_concepts_take_turns_and_start_over(generate, shares):
    labels = np.array([y for _, y in generate(25_000, drift_every=5000)])
    assert labels.reshape(5, -1).mean(axis=1) == pytest.approx(shares, abs=0.02)


@pytest.mark.parametrize("generate", [stagger, sea])
def test_noise_flips_labels_and_leaves_the_records(generate):
    (records, clean), (same, noisy) = (zip(*generate(noise=noise), strict=True) for noise in (0, 0.2))
    assert records == same != tuple(x for x, _ in generate(seed=1))
    assert np.not_equal(clean, noisy).mean() == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize("arguments", [{"concepts": [3]}, {"concepts": []}, {"noise": 10}, {"drift_every": 0}])
def test_bad_arguments_are_named(arguments):
    with pytest.raises(CollstreamError, match=next(iter(arguments))):
        list(stagger(**arguments))
