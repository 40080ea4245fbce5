"""The AUC of many runs at once."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sweep.data.scoring.auc import auc

SCORES = st.floats(width=32) | st.sampled_from([0.0, -0.0, 1.0, -1.0])


@given(arrays(np.float32, (3, 7), elements=SCORES), arrays(bool, 7))
def test_auc_is_the_share_of_pairs_in_the_right_order(scores, classes):
    for found, row in zip(auc(scores, classes), scores, strict=True):
        pairs = [1.0 if a > b else 0.5 if a == b else 0.0 for a in row[classes] for b in row[~classes]]
        expected = np.mean(pairs) if pairs and not np.isnan(row).any() else np.nan
        assert found == pytest.approx(expected, nan_ok=True)
