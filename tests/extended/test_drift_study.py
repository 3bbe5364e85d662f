import numpy as np
import pytest

from studies.drift import outcomes
from whyserve.model.bundle.reading import open_bundle


@pytest.mark.parametrize(("name", "other"), [("retina", "brain"), ("brain", "retina")])
def test_a_shipped_model_sees_each_change_within_200_scans_and_no_other_patients(held_out, name, other):
    found = {
        each.stream: each
        for each in outcomes(
            open_bundle(name), held_out[name], {"other data": np.asarray(held_out[other].images)[:, 0]}
        )
    }
    quiet = [each for stream, each in found.items() if stream.startswith(("unseen", "only"))]
    assert [each.first_alarm for each in quiet] == [None] * (1 + len(held_out[name].classes))
    assert [each.cases_changed for each in quiet[1:]] == [True] * len(held_out[name].classes)
    assert all(found[each].first_alarm for each in ("blur of 0.6 px", "gamma 1.25", "other data"))
