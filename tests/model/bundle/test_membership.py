import numpy as np
import pytest

from whyserve.model.bundle.membership import bloom_filter, trained_share


@pytest.mark.parametrize("count", [600, 20_000])
def test_the_share_of_training_images_is_estimated_and_no_single_one_is_proved(count):
    images = np.random.default_rng(0).integers(0, 256, (count + 2000, 1, 4, 4), dtype=np.uint8)
    known = bloom_filter(images[:count])
    assert trained_share(known, images[:600]) == 1
    assert trained_share(known, images[count - 600 : count + 1400]) == pytest.approx(0.3, abs=0.08)
    assert trained_share(known, images[count:]) == trained_share(known, images[:1]) == 0
