import numpy as np

from wcompress.resources.spill import Activations, Spill

SIZE = 1 << 14


def filled(held, count):
    for index in range(count):
        held[index] = np.full(SIZE, index, np.uint8)
    return held


def test_what_waits_leaves_most_of_the_allowance_to_what_is_in_use(tmp_path):
    spill = Spill(tmp_path, 8 * SIZE)
    waiting = filled(Activations(spill, {}, wait=True), 10)
    assert len(list(tmp_path.iterdir())) == 8
    in_use = filled(Activations(spill, {}), 7)
    assert len(list(tmp_path.iterdir())) == 9
    assert all((values == index).all() for held in (waiting, in_use) for index, values in held.items())


def test_what_is_dropped_frees_its_room_and_its_file(tmp_path):
    held = filled(Activations(Spill(tmp_path, 2 * SIZE), {}), 3)
    held.clear()
    assert not list(tmp_path.iterdir())
    assert len(filled(held, 2)) == 2
    assert not list(tmp_path.iterdir())
