import json
from dataclasses import asdict

import numpy as np
import pytest
from scipy import stats

from skecog import as_trials
from skecog.model_selection import TrainingStimuli, refuse_training_stimuli

IDS = np.arange(24) % 12
VALUES = stats.zscore(np.random.default_rng(0).normal(size=(24, 3, 10)), axis=2)
X = as_trials(VALUES, sfreq=10, tmin=0, stimulus=IDS, subject="A")


def test_new_trials_of_training_stimuli_warn_and_are_refused_in_a_score():
    seen = TrainingStimuli(**json.loads(json.dumps(asdict(TrainingStimuli.from_trials(X[:6])))))
    with pytest.raises(ValueError, match="6 of the 24 .*StimulusKFold"), refuse_training_stimuli():
        seen.check(X)
    with pytest.warns(UserWarning, match="StimulusKFold"):
        seen.check(X.assign_coords(stimulus=X.stimulus.astype(float)))


@pytest.mark.parametrize(
    ("trials", "classes"),
    [
        (X[:6, ::-1].astype("float32"), None),
        (X[6:12], None),
        (X.drop_vars("stimulus"), None),
        (X[12:].assign_coords(subject="B"), None),
        (X[12:], IDS[:6]),
    ],
    ids=["training trials", "other stimuli", "no ids", "other subject", "one stimulus per class"],
)
def test_what_may_be_scored(trials, classes, recwarn):
    TrainingStimuli.from_trials(X[:6], classes).check(trials)
    assert not recwarn
