import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from torch import nn

import skecog as se
from skecog.plotting import (
    AssignmentDisplay,
    EncodingScoreDisplay,
    ERSPDisplay,
    LayerProfileDisplay,
)
from skecog.study import Section, write_page

MARKUP = r"<script>x</script>$\bad{$"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_ersp_is_the_mean_with_its_edges_hatched(planted):
    display = ERSPDisplay.from_trials(planted.trials, "G2")
    np.testing.assert_allclose(display.mesh_.get_array(), planted.trials[:, 1].mean("trial"))
    hatched = [p.get_extents() for c in display.ax_.collections[1:] for p in c.get_paths()]
    assert [(box.contains(0.25, 5), box.contains(0.15, 5)) for box in hatched] == [(True, False)]
    assert display.mesh_.colorbar.ax.get_ylabel().endswith("(dB)")
    assert display.ax_.get_ylabel() == "Frequency (Hz)"
    with pytest.raises(ValueError, match="channel='G9'"):
        ERSPDisplay.from_result(planted.result, "G9")


def test_scores_show_significant_sites_at_their_best_layer(planted):
    result = planted.result
    display = EncodingScoreDisplay.from_result(result)
    assert display.by_window[0, 2] == pytest.approx(float(result.r[2, :3, 0, 2].mean()))
    assert display.by_window.count() == 3
    np.testing.assert_array_equal(display.by_site[:3, 3], result.r[0, :3, 3, 0])
    assert len(display.points_.get_offsets()) == 9
    assert EncodingScoreDisplay.from_result(result, relative=True).by_site.mean() > 0.95


def test_layer_profiles_peak_where_planted(planted):
    lines = LayerProfileDisplay.from_result(planted.result).lines_
    assert {band: line.get_ydata().argmax() for band, line in lines.items()} == {
        "theta": 2,
        "gamma": 0,
    }


def test_assignments_are_mapped_by_position_or_grid(planted):
    display = AssignmentDisplay.from_result(planted.result, "window")
    assert display.proportions_["theta"].tolist() == [0, 0, 1]
    assert display.choices["gamma"].tolist() == [0, 0, 0, -1]
    np.testing.assert_array_equal(display.points + 0.5, [[0, 0], [1, 0], [0, 1], [1, 1]])
    names = [f"EEG {name}-Ref" for name in ["G1", "G2", "G5", "G6", "G7", "G8", "S2", "S3"]]
    reref = se.BipolarReref(grid={"G": (3, 3)})
    pairs = reref.fit_transform(se.as_trials(np.ones((1, 8)), channels=names))[0]
    result = se.EncodingResult(
        planted.result.dataset.assign_coords(pairs.coords), planted.result.settings
    )
    for grid in (reref.grid, (3, 3)):
        points = AssignmentDisplay.from_result(result, grid=grid).points
        assert points.tolist() == [[0, 0], [1, -1], [0, -2], [1, -3.5]]
    with pytest.raises(ValueError, match=r"grid=\(3, 3\) does not fit 4 sites"):
        AssignmentDisplay.from_result(planted.result, grid=(3, 3))


def test_the_report_is_self_contained_and_names_stay_text(planted, tmp_path):
    trials = planted.trials.assign_coords(channel=[MARKUP, "b", "c", "d"])
    features = {MARKUP: planted.features["low"], "high": planted.features["high"]}
    result = se.run_encoding_study(None, trials, features=features, bands={MARKUP: (17, 26)})
    result.report(tmp_path / "report.html", title=MARKUP)
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert {link[:1] for link in re.findall(r'(?:src|href)="(?!data:)([^"]*)', page)} == {"#"}
    assert page.count("<img") == 10
    assert "1,000 permutations" in page
    assert "simulated" not in page
    assert not plt.get_fignums()


@pytest.mark.parametrize("shape", [(1,), (2, 2), (2, 1, 1)])
def test_reports_on_plain_arrays_with_nothing_significant(shape, tmp_path):
    X = np.random.default_rng(0).normal(size=(40, 3))
    result = se.run_encoding_study(None, np.zeros((40, *shape)), features={"a": X, "b": -X})
    result.report(tmp_path / "report.html")
    assert f"0 of {result.r.size} models" in (tmp_path / "report.html").read_text()


def test_a_network_adds_preferred_and_optimised_images():
    images = np.random.default_rng(0).random((60, 1, 1, 3))
    features = se.CNNFeatures(nn.Identity(), image_size=8, cache=False)
    result = se.run_encoding_study(images, images[:, 0, 0, :1], features=features)
    (section,) = [s for s in result.sections(n_steps=5) if s.title == "Preferred images"]
    titles = [ax.get_title().split(": ") for ax in section.figures[0].axes]
    highest = images[result.split == "test", 0, 0, 0].max()
    assert [name for name, _ in titles] == ["Maximised", "Highest", "Minimised", "Lowest"]
    assert float(titles[1][1].split()[0]) == pytest.approx(highest, abs=0.01)


def test_a_page_takes_any_sections(tmp_path):
    table = pd.DataFrame({"accuracy": [0.12345]}, index=pd.Index(["A"], name="subject"))
    sections = [Section("Decoding", "One.\n\nTwo.", [plt.figure()], table)]
    write_page(tmp_path / "page.html", "Demo", sections, simulated=True)
    page = (tmp_path / "page.html").read_text()
    for part in ["<p>Two.</p>", "<th>subject</th>", "<td>A</td><td>0.123</td>", "are simulated"]:
        assert part in page
