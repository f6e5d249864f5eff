"""The further views that a small set of images is fitted with."""

import numpy as np
import pytest

from wcompress.decomposition.views import further_views

RAMP = np.broadcast_to(np.arange(0, 200, 10), (1, 3, 12, 20))


@pytest.mark.parametrize(("order", "dtype"), [((0, 1, 2, 3), np.float32), ((0, 2, 3, 1), np.uint8)])
def test_an_image_is_mirrored_and_both_are_enlarged(order, dtype):
    image = RAMP.transpose(order).astype(dtype)
    views = [feeds["x"] for feeds in further_views([{"x": image}])]
    assert {(view.shape, view.dtype) for view in views} == {(image.shape, image.dtype)}
    mirrored, zoomed, both = (np.diff(view.transpose(np.argsort(order)).astype(float)) for view in views)
    assert (mirrored == -10).all()
    for steps in (zoomed, -both):
        assert 5 <= steps.min() <= steps.mean() < 10
        assert np.ptp(steps) <= 1


@pytest.mark.parametrize(("images", "added"), [(10, 30), (400, 496), (500, 500), (512, 0)])
def test_the_views_are_bounded(images, added):
    assert len(further_views([{"x": np.float32(RAMP)}] * images)) == added


def test_other_inputs_get_none():
    assert not further_views([{"x": np.zeros((1, 8, 12, 20), np.float32)}, {"x": np.zeros((1, 3), np.float32)}])
