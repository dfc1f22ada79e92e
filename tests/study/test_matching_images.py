import numpy as np
import pandas as pd
import pytest
from PIL import Image

import skecog as se

LEVELS = np.random.default_rng(0).permutation(30) * 8
FEATURES = se.CNNFeatures("resnet18", "act1", image_size=16, cache=False)


def study(images, ids, **options):
    noise = np.random.default_rng(0).normal(size=(60, 1))
    responses = se.as_trials(np.tile(LEVELS, 2)[:, None] + noise, stimulus=np.tile(ids, 2))
    return se.run_encoding_study(
        images, responses, random_state=0, **{"features": FEATURES} | options
    )


@pytest.mark.parametrize(
    ("files", "ids", "listed"),
    [
        ("face_{}.png", [f"face_{i + 1}.png" for i in range(30)], False),
        ("face_{}.png", [f"face_{i + 1}" for i in range(30)], True),
        ("{}.png", np.arange(1, 31), False),
        ("{}.png", np.arange(30), False),
        ("{:03}.png", np.arange(1, 31), True),
    ],
)
def test_files_reach_their_own_responses(files, ids, listed, tmp_path):
    for number, level in enumerate(LEVELS.tolist(), start=1):
        Image.new("L", (8, 8), level).save(tmp_path / files.format(number))
    if ids[0]:  # not a count from 0, so the folder may hold more
        Image.new("L", (8, 8)).save(tmp_path / "blank.png")
    images = se.images.list_images(tmp_path)[0] if listed else tmp_path
    assert study(images, ids).r.item() > 0.95


def test_names_with_two_orders_are_refused_for_an_array():
    with pytest.raises(ValueError, match="order of the images"):
        study(None, [f"face_{i}" for i in range(30)], features={"level": LEVELS[:, None]})


def test_a_response_outside_every_band_is_pointed_out(planted):
    with pytest.warns(UserWarning, match="outside the bands"):
        se.run_encoding_study(
            None,
            planted.trials,
            features=planted.features,
            bands={"alpha": (8, 12)},
            random_state=0,
        )


def test_ids_that_may_count_from_one_are_pointed_out():
    longer = np.append(LEVELS, 0)[:, None]  # the last image's trials were all rejected
    with pytest.warns(UserWarning, match="1 to 30.*subtract 1"):
        study(None, np.arange(1, 31), features={"m": longer})
    assert study(None, np.arange(30), features={"m": longer}).r > 0.99


def test_a_table_whose_shuffled_index_may_hold_the_ids_is_refused():
    table = pd.DataFrame(LEVELS, index=pd.RangeIndex(30, name="image")).sort_values(0)
    with pytest.raises(ValueError, match="rename_axis"):
        study(None, np.arange(30), features={"m": table})
    assert study(None, np.arange(30), features={"m": table.rename_axis("stimulus")}).r > 0.99
