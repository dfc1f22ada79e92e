import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import calibration
from skecog import as_trials
from skecog.model_selection import Exchangeability


def labelled(n, **coords):
    return as_trials(np.zeros((n, 1)), **coords)


@given(st.lists(st.integers(1, 5), min_size=2, max_size=40), st.integers(0, 99))
def test_stimuli_move_whole_and_within_their_subject(repeats, seed):
    rng = np.random.default_rng(seed)
    ids = rng.permutation(np.repeat(np.arange(len(repeats)), repeats))
    exchange = Exchangeability.from_trials(labelled(len(ids), stimulus=ids, subject=ids % 2))
    moved = ids[exchange.draw(rng)]
    assert set(moved) == set(ids)
    assert len(set(zip(ids, moved, strict=True))) == len(repeats)
    np.testing.assert_array_equal(moved % 2, ids % 2)


def test_a_random_order_restricts_nothing_even_if_stimuli_are_scattered_over_runs():
    rng = np.random.default_rng(0)
    ids = rng.permutation(np.arange(240) % 80)
    trials = labelled(240, stimulus=ids, **calibration.schedule(240, 20))
    for shown in ids % 2, rng.normal(size=(80, 10))[ids]:
        exchange = Exchangeability.from_trials(trials, shown)
        assert (len(exchange.strata), exchange.strata.max(), exchange.notes) == (80, 0, ())


def test_blocks_of_labels_are_found_from_onsets_and_not_from_rows():
    trials, y = calibration.labels_in_blocks(np.random.default_rng(0), 0)
    shuffled = np.random.default_rng(1).permutation(180)
    exchange = Exchangeability.from_trials(trials[shuffled], y[shuffled])
    np.testing.assert_array_equal(pd.factorize(exchange.units)[0], pd.factorize(shuffled // 10)[0])
    assert len(Exchangeability.from_trials(trials.drop_vars("onset"), y).strata) == 180


def test_features_in_blocks_stay_within_them_and_the_note_says_so():
    features, responses = calibration.features_in_blocks(np.random.default_rng(0), 0)
    exchange, kinds = Exchangeability.from_trials(responses, features), responses.stimulus // 20
    assert (kinds[exchange.draw(np.random.default_rng(0))].values == kinds.values).mean() > 0.9
    assert exchange.strata.max() < 15
    assert "not tested" in exchange.notes[0]


@pytest.mark.parametrize(("copies", "n_units"), [(True, 60), (False, 120)])
def test_near_copies_are_one_unit_but_categories_are_not(copies, n_units):
    features, responses = calibration.near_copies(np.random.default_rng(0), 0)
    shown = features if copies else np.eye(60)[np.arange(120) // 2]
    assert len(Exchangeability.from_trials(responses, {"layer": shown}).strata) == n_units
