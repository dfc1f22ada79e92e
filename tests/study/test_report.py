import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from torch import nn

import skecog as se
from skecog.plotting import (
    AssignmentDisplay,
    EncodingScoreDisplay,
    ERSPDisplay,
    LayerProfileDisplay,
    ModelComparisonDisplay,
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


def test_ersp_leaves_out_bad_channels_and_triggers(planted):
    labels = {"channel": ["G1", "G2", "G3", "TTL"], "bad": ("channel", [False, True, False, False])}
    trials = planted.trials.assign_coords(labels)
    for X in (trials, trials.mean("trial")):
        display = ERSPDisplay.from_trials(X)
        np.testing.assert_allclose(display.values, trials[:, [0, 2]].mean(["trial", "channel"]))
        assert display.title == "Mean of 2 sites"


def test_scores_show_all_sites_unless_the_significant_are_asked_for(planted):
    result = planted.result
    assert EncodingScoreDisplay.from_result(result).by_site.notnull().all()
    display = EncodingScoreDisplay.from_result(result, significant_only=True)
    assert display.by_window[0, 2] == pytest.approx(float(result.r[2, :3, 0, 2].mean()))
    assert display.by_window.count() == 3
    np.testing.assert_allclose(display.by_site[:3, 3], result.r[0, :3, 3, 0], rtol=1e-6)
    relative = EncodingScoreDisplay.from_result(result, relative=True).by_site
    np.testing.assert_allclose(relative[:3, [0, 2, 3]], 1, atol=0.05)
    assert relative.max() < 1.1


def test_layer_profiles_peak_where_planted_and_models_stand_apart(planted):
    display = LayerProfileDisplay.from_result(planted.result)
    assert [display.lines_[band].get_ydata().argmax() for band in ("theta", "beta")] == [2, 0]
    assert display.ax_.get_legend().get_texts()[0].get_text() == "theta (5-8 Hz), 4 sites"
    apart = LayerProfileDisplay("abc", {"": np.ones((3, 2))}, models=["vgg", "vgg", "gabor"]).plot()
    np.testing.assert_array_equal(apart.lines_[""].get_ydata(), [1, 1, np.nan, 1])


def test_models_are_drawn_with_the_significantly_worse_marked(planted):
    display = ModelComparisonDisplay.from_result(planted.result)
    assert display.scores["worse"].transpose("band", ...).values.tolist() == [
        [True, True, False],
        [False, False, False],
        [False, True, True],
    ]
    np.testing.assert_allclose(
        display.bars_["low"].datavalues, display.scores["r"].sel(model="low")
    )
    assert len(display.ax_.texts) == 9


def test_assignments_are_mapped_by_position_or_grid(planted):
    display = AssignmentDisplay.from_result(planted.result, "window")
    assert display.proportions_["theta"].tolist() == [0, 0, 1]
    assert display.choices["beta"].tolist() == [0, 0, 0, -1]
    assert [text.get_text() for text in display.ax_[-1].get_xticklabels()] == ["50", "150", "250"]
    assert [text.get_text() for text in display.ax_[0].texts] == ["G1", "G2", "G3", "G4"]
    np.testing.assert_array_equal(display.points + 0.5, [[0, 0], [1, 0], [0, 1], [1, 1]])
    names = [f"EEG {name}-Ref" for name in ["G1", "G2", "G5", "G6", "G7", "G8", "S2", "S3"]]
    reref = se.BipolarReref(grid={"G": (3, 3)})
    pairs = reref.fit_transform(se.as_trials(np.ones((1, 8)), channels=names))[0]
    result = se.EncodingResult(
        planted.result.dataset.assign_coords(pairs.coords), planted.result.settings
    )
    for grid in (reref.grid, (3, 3)):
        points = AssignmentDisplay.from_result(result, grid=grid).points
        assert points.tolist() == [[0, 0], [1, -1], [0, -2], [1, -4]]
    with pytest.raises(ValueError, match=r"grid"):
        AssignmentDisplay.from_result(planted.result, grid=(1, 2))


def test_the_report_is_self_contained_and_names_stay_text(planted, tmp_path):
    trials = planted.trials.assign_coords(channel=[MARKUP, "b", "c", "d"])
    features = {MARKUP: planted.features["low"], "high": planted.features["high"]}
    result = se.run_encoding_study(None, trials, features=features, bands={MARKUP: (17, 26)})
    result.report(tmp_path / "report.html", title=MARKUP)
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert {link[:1] for link in re.findall(r'(?:src|href)="(?!data:)([^"]*)', page)} == {"#"}
    assert page.count("<img") == 12
    assert "1,000 random flips" in page
    assert "simulated" not in page
    assert not plt.get_fignums()


def test_the_report_leads_with_the_conclusions_and_tells_the_preprocessing(planted):
    trials = planted.trials.assign_attrs(units="dB of amplitude", preprocessing="It was notched.")
    result = se.run_encoding_study(None, trials, features=planted.features, random_state=0)
    sections = {section.title: section.text for section in result.sections()}
    assert next(iter(sections)) == "Conclusions"
    for claim in [
        "In theta (5-8 Hz), the best model is “high”",
        "a difference of +2 in the order of the layers (interval +2 to +2, p < 0.001)",
        "The best window of theta is 250 ms and that of beta is 50 ms",
    ]:
        assert claim in sections["Conclusions"]
    assert "dB of amplitude" in sections["Mean response"]
    assert sections["Methods"].startswith("It was notched.")


@pytest.mark.parametrize("shape", [(1,), (2, 2), (2, 1, 1)])
def test_reports_on_plain_arrays_with_nothing_significant(shape, tmp_path):
    X = np.random.default_rng(0).normal(size=(40, 3))
    result = se.run_encoding_study(None, np.zeros((40, *shape)), features={"a": X, "b": -X})
    result.report(tmp_path / "report.html")
    assert f"0 of {result.r.size} models" in (tmp_path / "report.html").read_text()


def test_a_network_adds_preferred_and_optimised_images():
    images = np.random.default_rng(0).random((60, 8, 8, 3))
    features = se.CNNFeatures(nn.Identity(), image_size=8, cache=False)
    result = se.run_encoding_study(images, images[..., :1].mean(axis=(1, 2)), features=features)
    (section,) = [s for s in result.sections(n_steps=5) if s.title == "Preferred images"]
    titles = [ax.get_title().split(": ") for ax in section.figures[0].axes]
    highest = images[..., 0].mean(axis=(1, 2)).max()
    assert [name for name, _ in titles] == ["Maximised", "Highest", "Minimised", "Lowest"]
    assert float(titles[1][1].split()[0]) == pytest.approx(highest, abs=0.002)


def test_a_page_takes_any_sections(tmp_path):
    table = pd.DataFrame({"accuracy": [0.12345]}, index=pd.Index(["A"], name="subject"))
    sections = [Section("Decoding", "One.\n\nTwo.", [plt.figure()], table)]
    write_page(tmp_path / "page.html", "Demo", sections, simulated=True)
    page = (tmp_path / "page.html").read_text()
    for part in ["<p>Two.</p>", "<th>subject</th>", "<td>A</td><td>0.123</td>", "are simulated"]:
        assert part in page


@pytest.mark.parametrize(
    "display", [AssignmentDisplay, EncodingScoreDisplay, ERSPDisplay, LayerProfileDisplay]
)
def test_a_display_of_one_subject_asks_for_one(planted, display):
    with pytest.raises(ValueError, match=r"Pass group\[name\].*\['A', 'B'\]"):
        display.from_result(se.GroupResult(dict.fromkeys("AB", planted.result)))


def test_the_mean_score_is_drawn_in_the_order_of_the_frequencies():
    scores = xr.DataArray([[0.4, 0.1, 0.2]], {"freq": [40.0, 10, 20]}, ["site", "freq"])
    line = EncodingScoreDisplay(scores).plot().ax_[0].lines[0]
    assert line.get_xydata().tolist() == [[10, 0.1], [20, 0.2], [40, 0.4]]
