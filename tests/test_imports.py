import subprocess
import sys
import textwrap

import pytest

import skecog as se
from skecog._optional import require

PACKAGES = [
    "datasets",
    "decoding",
    "encoding",
    "inspection",
    "metrics",
    "plotting",
    "preprocessing",
    "reconstruction",
]


def test_the_signal_chain_and_ridge_load_nothing_heavy():
    script = """
        import sys
        import numpy as np
        from sklearn.pipeline import make_pipeline
        import skecog as se

        x = np.random.default_rng(0).normal(size=(20, 4, 300))
        trials = se.as_trials(x, sfreq=250, tmin=-0.5, stimulus=np.arange(20) % 10)
        steps = se.NotchFilter(50), se.BipolarReref(grid=(2, 2)), se.MorletAmplitude()
        chain = se.Batched(make_pipeline(*steps, se.BaselineDB(), se.WindowAverage()))
        y = se.average_repeats(chain.fit_transform(trials))
        encoder = se.RidgeEncoder(cv=se.StimulusKFold(2)).fit(x[:10, 0], y)
        se.metrics.pearson_scorer(encoder, x[:10, 0], y)
        print([name for name in ("torch", "mne", "matplotlib") if name in sys.modules])
    """
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True
    )
    assert result.stdout.strip() == "[]", result.stderr


@pytest.mark.parametrize("package", [se, *(getattr(se, name) for name in PACKAGES)])
def test_every_lazy_name_exists(package):
    assert package.__all__
    assert all(getattr(package, name) is not None for name in package.__all__)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mne", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[io\]"'):
        require("mne")
