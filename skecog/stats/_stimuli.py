"""Read which stimulus each of one subject's trials shows."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..trials import Trials


def stimulus_ids(responses: Trials, stimulus: ArrayLike | None) -> np.ndarray | None:
    """Each trial's stimulus id, having checked that all trials are of one subject.

    Parameters
    ----------
    responses : Trials
        From `read_trials`.
    stimulus : array of shape (trial,) or None
        Ids, in place of the ``stimulus`` coordinate.

    Returns
    -------
    ndarray of shape (trial,) or None
        ``None`` if neither gives any.

    Examples
    --------
    >>> from skecog.trials import as_trials, read_trials
    >>> stimulus_ids(read_trials(as_trials(np.eye(3), stimulus=[4, 2, 4])), None)
    array([4, 2, 4])
    """
    if (subjects := responses.get("subject")) is not None and len(np.unique(subjects)) > 1:
        raise ValueError(
            "responses stacks subjects, whose electrodes differ. Pass one at a time, as in one "
            "study for each subject."
        )
    ids = responses.get("stimulus") if stimulus is None else np.asarray(stimulus)
    if ids is not None and (ids.shape != (len(responses),) or pd.isna(ids).any()):
        raise ValueError(
            f"stimulus must give an id to each of the {len(responses)} rows of responses. Drop "
            "the trials that have none."
        )
    return ids
