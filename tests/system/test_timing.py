import numpy as np

from wcompress.system.timing import typical


def test_a_drifting_machine_changes_no_ratio():
    drift = np.array([[1.0], [4.0], [2.0]])
    assert typical(drift * [40, 10] + [[0, 0], [0, 0], [0, 500]]) == [80, 20]
