import io
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.special import softmax
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import skecog as se
from skecog.metrics import image_scorer, pairwise_identification, reconstruction_table
from skecog.plotting._reconstruction import ReconstructionDisplay, RetrievalDisplay
from skecog.reconstruction import BayesianReconstructor
from skecog.reconstruction._diffusion import Denoiser

diffusers = pytest.importorskip("diffusers")

RNG = np.random.default_rng(0)
IMAGES = (0.5 + 1.5 * gaussian_filter(RNG.normal(size=(500, 8, 8, 3)), (0, 2, 2, 1))).clip(0, 1)
X = IMAGES.reshape(500, -1) @ RNG.normal(size=(192, 30)) + RNG.normal(0, 0.5, (500, 30))
TRAIN, TEST, OTHERS = slice(120), slice(120, 150), slice(150, None)


def model(prior=None, **settings):
    encoder = make_pipeline(se.PixelFeatures(8), se.RidgeEncoder())
    return BayesianReconstructor(prior, **{"encoder": encoder, "batch_size": 64} | settings)


def fitted(prior=None, **settings):
    return model(prior, **settings).fit(X[TRAIN], IMAGES[TRAIN])


def unet(size=8, channels=3, **settings):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return diffusers.UNet2DModel(
            size,
            channels,
            channels,
            block_out_channels=(4,),
            down_block_types=("DownBlock2D",),
            up_block_types=("UpBlock2D",),
            layers_per_block=1,
            norm_num_groups=2,
            add_attention=False,
            **settings,
        )


@pytest.fixture(scope="module")
def priors(tmp_path_factory):
    """Each kind of prior. The diffusion models are tiny and untrained, and lie in folders."""
    folder, sizes = tmp_path_factory.mktemp("models"), {"block_out_channels": (4,)}
    sizes |= {"norm_num_groups": 2, "latent_channels": 2, "scaling_factor": 0.5}
    diffusers.DDPMPipeline(unet(), diffusers.DDPMScheduler()).save_pretrained(folder / "pixel")
    for name, kind in {"vq": diffusers.VQModel, "kl": diffusers.AutoencoderKL}.items():
        latent = diffusers.LDMPipeline(kind(**sizes), unet(channels=2), diffusers.DDIMScheduler())
        latent.save_pretrained(folder / name)
    folders = {name: folder / name for name in ("pixel", "vq", "kl")}
    return {"training": None, "library": IMAGES[OTHERS], "smooth": "smooth"} | folders


@pytest.mark.parametrize("prior", ["training", "library", "smooth", "pixel", "vq"])
def test_a_planted_signal_is_recovered_and_shuffled_data_is_not(prior, priors):
    def accuracy(shown):
        made = model(priors[prior]).fit(X[TRAIN], shown).predict(X[TEST])
        assert 0 <= made.min() <= made.max() <= 1
        return pairwise_identification(IMAGES[TEST], made)

    assert accuracy(IMAGES[TRAIN]) > 0.85
    assert abs(accuracy(IMAGES[TRAIN][::-1]) - 0.5) < 0.17


# An encoder that has seen only perfect stripes is ill-conditioned, and needs more steps.
@pytest.mark.parametrize(("grain", "n_steps"), [(0.05, None), (0, 60)])
def test_optimised_images_evoke_the_responses_better_than_the_regressions_do(grain, n_steps):
    # The response is the energy of stripes, whose phase varies, so it is not linear in any pixel.
    rng, vertical = np.random.default_rng(0), np.arange(80) % 2 == 0
    waves = 0.5 + 0.3 * np.sin(np.arange(16) * 1.5 + rng.uniform(0, 7, (80, 1)))
    images = np.where(vertical[:, None, None], waves[:, None], waves[:, :, None])
    responses = np.c_[vertical, ~vertical] + rng.normal(0, 0.1, (80, 2))
    images = (images + rng.normal(0, grain, images.shape)).clip(0, 1)
    encoder = make_pipeline(se.GaborFeatures(image_size=16, pool_size=1), se.RidgeEncoder())

    reconstructor = model("smooth", encoder=encoder, n_steps=n_steps)
    reconstructor.fit(responses[:60], images[:60])
    made, coarse = (m.predict(responses[60:]) for m in (reconstructor, reconstructor.regression_))
    across, down = (np.diff(made, axis=axis).var(axis=(1, 2)) for axis in (2, 1))
    assert np.array_equal(across > down, vertical[60:])
    evoked = [reconstructor.encoder_.predict(stack).values @ [1, -1] for stack in (made, coarse)]
    wanted = np.where(vertical[60:], 1, -1)
    assert np.array_equal(np.sign(evoked[0]), wanted)
    assert np.abs(evoked[0] - wanted).mean() < np.abs(evoked[1] - wanted).mean()


@pytest.mark.parametrize("prior", ["library", "smooth", "pixel", "kl"])
def test_samples_differ_are_seeded_and_do_not_depend_on_their_company(prior, priors):
    state = torch.get_rng_state()
    reconstructor = fitted(priors[prior], n_steps=2, temperature=50)
    samples = reconstructor.sample(X[TEST][:3], 4)
    assert samples.shape == (3, 4, 8, 8, 3)
    assert samples.std(axis=1).mean() > 0.01
    again = pickle.loads(pickle.dumps(reconstructor)).set_params(n_steps=9, emphasis=5)
    assert np.allclose(again.sample(X[TEST][[2, 0]], 4), samples[[2, 0]], atol=1e-3)
    assert not np.allclose(again.sample(X[TEST][:3], 4, random_state=1), samples, atol=0.01)
    assert torch.equal(torch.get_rng_state(), state)


def test_the_mean_of_the_smooth_samples_is_nearer_than_any_one():
    samples = fitted("smooth").sample(X[TEST], 4)
    errors = np.square(samples - IMAGES[TEST, None]).mean(axis=(0, 2, 3, 4))
    assert np.square(samples.mean(axis=1) - IMAGES[TEST]).mean() < errors.min()


@pytest.mark.parametrize("prior", ["smooth", "pixel", "vq"])
def test_on_a_gpu_with_grey_images_of_another_size(prior, priors, pretend_gpu):
    grey = np.kron(IMAGES[TRAIN, :, :6, 0], np.ones((2, 2)))
    reconstructor = model(priors[prior], n_steps=1, device="cuda").fit(X[TRAIN], grey)
    samples = reconstructor.sample(X[TEST][:2], 2)
    assert pretend_gpu.n_operations
    assert samples.shape == (2, 2, 16, 12)
    on_cpu = reconstructor.set_params(device="cpu").sample(X[TEST][:2], 2)
    assert np.allclose(samples, on_cpu, atol=1e-3)


def test_the_library_shares_the_identifiers_likelihood():
    reconstructor = fitted(IMAGES[OTHERS])
    identifier = se.ImageIdentifier(encoder=reconstructor.encoder).fit(X[TRAIN], IMAGES[TRAIN])
    scores = identifier.decision_function(X[TEST], IMAGES[OTHERS])
    chances, found = (
        softmax(scores / reconstructor.temperature_, 1),
        reconstructor.retrieve(X[TEST]),
    )
    assert np.array_equal(found.indices[:, 0], scores.argmax(axis=1))
    assert np.allclose(found.probabilities, -np.sort(-chances)[:, :5], atol=1e-4)
    assert np.allclose(reconstructor.predict(X[TEST]), IMAGES[OTHERS][scores.argmax(axis=1)])
    drawn = reconstructor.sample(X[TEST][:1], 2000)[0]
    share = np.isclose(drawn, found.images[0, 0]).all(axis=(1, 2, 3)).mean()
    assert share == pytest.approx(found.probabilities[0, 0], abs=0.04)


def test_responses_that_say_nothing_give_no_sure_match():
    blind = model().fit(X[TRAIN], IMAGES[TRAIN][::-1])
    assert blind.retrieve(X[TEST]).probabilities.max() < 0.1
    assert fitted().retrieve(X[TEST]).probabilities[:, 0].mean() > 0.1


def as_jpeg(image):
    file = io.BytesIO()
    Image.fromarray(np.uint8(255 * image)).save(file, "JPEG", quality=95, subsampling=0)
    return np.asarray(Image.open(file)) / 255


def test_a_library_that_holds_a_test_image_or_a_near_copy_is_refused():
    library = np.concatenate([IMAGES[OTHERS], [as_jpeg(IMAGES[TEST][7])]])
    leaky = make_pipeline(StandardScaler(), model(library)).fit(X[TRAIN], IMAGES[TRAIN])
    test = X[TEST], IMAGES[TEST]
    for use in (
        lambda: leaky.score(*test),
        lambda: image_scorer()(leaky, *test),
        lambda: reconstruction_table({"m": leaky}, X[TRAIN], IMAGES[TRAIN], *test, network=None),
        lambda: RetrievalDisplay.from_estimator(leaky, *test, indices=range(9)),
    ):
        with pytest.raises(ValueError, match="trial 7 is its image 350.*allow_test_images"):
            use()
    assert image_scorer()(leaky, X[TEST][:7], IMAGES[TEST][:7]) > 0.3
    insisting = fitted(IMAGES, allow_test_images=True)
    assert insisting.score(*test) > 0.95


def test_the_training_images_are_a_library_for_no_new_trial_of_theirs():
    assert fitted().score(X[TRAIN], IMAGES[TRAIN]) > 0.95
    with pytest.raises(ValueError, match="allow_test_images"):
        fitted().score(X[TRAIN] + 0.01, IMAGES[TRAIN])


@pytest.mark.parametrize("form", ["array", "folder"])
def test_stimulus_ids_give_away_a_test_image_before_any_score(form, tmp_path):
    library, ids = IMAGES[:150], np.arange(150)
    if form == "folder":
        library, ids = tmp_path, np.array([f"Img{i}" for i in ids])
        for name, image in zip(ids, IMAGES, strict=False):
            Image.fromarray(np.uint8(255 * image)).save(tmp_path / f"{name.lower()}.png")
    trials = se.as_trials(X[:150], stimulus=ids)
    with pytest.warns(UserWarning, match="training images and 30 others"):
        leaky = model(library).fit(trials[TRAIN], IMAGES[TRAIN])
    with pytest.raises(ValueError, match="test stimulus.*120"):
        leaky.predict(trials[TEST])
    # Here the same names or numbers stand for other images.
    assert len(model(library).fit(trials[TRAIN], IMAGES[OTHERS][TRAIN]).predict(trials[TEST])) == 30


def test_a_library_is_encoded_once_and_its_pixels_are_not_held():
    def count_and_shrink(images):
        calls.append(len(images))
        return np.reshape(np.asarray(images)[:, :8, :8], (len(images), -1))

    calls, library = [], np.zeros((4000, 64, 64, 3), np.uint8)
    library[:, :8, :8] = RNG.integers(256, size=(4000, 8, 8, 3))
    encoder = make_pipeline(FunctionTransformer(count_and_shrink), KNeighborsRegressor())
    tracemalloc.start()
    reconstructor = fitted(library, encoder=encoder)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < library.nbytes
    calls.clear()
    reconstructor.predict(X[TEST])
    assert not calls


@pytest.mark.parametrize("kind", ["epsilon", "v_prediction", "sample"])
def test_denoising_agrees_with_the_scheduler(kind):
    scheduler = diffusers.DDPMScheduler(prediction_type=kind, clip_sample=False)
    network, noisy, signal = unet(), torch.randn(2, 3, 8, 8), scheduler.alphas_cumprod[300].item()
    denoiser = Denoiser(diffusers.DDPMPipeline(network, scheduler))
    expected = scheduler.step(network(noisy, 300).sample, 300, noisy).pred_original_sample
    found = denoiser.denoise(noisy / signal**0.5, (1 / signal - 1) ** 0.5)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_denoising_agrees_with_a_consistency_models_one_step():
    scheduler = diffusers.CMStochasticIterativeScheduler(sigma_max=2.0)
    pipeline, noise = diffusers.ConsistencyModelPipeline(unet(), scheduler), torch.randn(1, 3, 8, 8)
    denoiser = Denoiser(pipeline)
    expected = pipeline(num_inference_steps=1, latents=noise, output_type="pt").images
    torch.testing.assert_close(denoiser.decode(denoiser.denoise(2 * noise, 2.0)), expected)


def test_denoising_follows_tweedies_formula_for_a_score_based_model():
    def score(module, inputs, output):  # exact, for pixels from N(0.5, 0.1^2)
        output.sample = (0.5 - inputs[0]) / (0.01 + inputs[1][0] ** 2)

    network, noisy = unet(time_embedding_type="fourier"), torch.randn(2, 3, 8, 8)
    network.register_forward_hook(score)
    denoiser = Denoiser(diffusers.ScoreSdeVePipeline(network, diffusers.ScoreSdeVeScheduler()))
    torch.testing.assert_close(denoiser.denoise(noisy, 0.6), noisy * 0.04 / (0.04 + 0.36))


def test_priors_that_cannot_be_used_are_refused(tmp_path, monkeypatch):
    conditional = diffusers.DDPMPipeline(unet(num_class_embeds=2), diffusers.DDPMScheduler())
    with pytest.raises(ValueError, match="unconditional"):
        fitted(conditional)
    (tmp_path / "model_index.json").write_text('{"unet": ["diffusers", "UNet2DConditionModel"]}')
    with pytest.raises(ValueError, match="unconditional"):
        fitted(tmp_path)
    (tmp_path / "model_index.json").write_text("{")
    with pytest.raises(ValueError, match="whole diffusers model"):
        fitted(tmp_path)
    with pytest.raises(ValueError, match="cannot be differentiated"):
        fitted("smooth", encoder=KNeighborsRegressor())
    with pytest.raises(ValueError, match="no library"):
        fitted("smooth").retrieve(X)

    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(diffusers.DiffusionPipeline, "load_config", offline)
    with pytest.raises(OSError, match="local copy"):
        fitted("google/ddpm-cifar10-32")


@pytest.mark.parametrize(
    "setting", [{"n_steps": 0}, {"emphasis": 0}, {"temperature": "hot"}, {"device": "tpu9"}]
)
def test_bad_settings_are_refused(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        fitted(**setting)


def test_single_trials_of_waveforms_in_volts_with_a_bad_channel():
    shown = np.r_[np.tile(np.arange(60), 2), 120:150]
    waves = X[shown, :, None] * np.hanning(12) + RNG.normal(0, 0.5, (150, 30, 12))
    waves[:, 0] = np.nan
    trials = se.as_trials(1e-6 * waves, sfreq=100, tmin=0, stimulus=shown, bad=np.arange(30) == 0)
    for prior in (None, "smooth"):
        made = model(prior).fit(trials[TRAIN], IMAGES[shown[TRAIN]]).predict(trials[TEST])
        assert pairwise_identification(IMAGES[TEST], made) > 0.85


def test_the_displays_draw_the_models_own_samples_and_matches():
    reconstructor, test = fitted(), (X[TEST], IMAGES[TEST])
    display = ReconstructionDisplay.from_samples(reconstructor, *test, 2, indices=[4, 1])
    samples = reconstructor.sample(X[TEST][[4, 1]], 2)
    assert list(display.reconstructions) == ["sample 1", "sample 2", "mean"]
    assert np.allclose(display.reconstructions["mean"], samples.mean(axis=1))
    display = RetrievalDisplay.from_estimator(reconstructor, *test, 3, n_images=5, random_state=0)
    found = reconstructor.retrieve(X[TEST][display.indices], 3)
    assert np.allclose(display.im_.get_array()[11:19, 21:29], found.images[2, 0])
    assert display.text_[2, 0].get_text() == f"{found.probabilities[2, 0]:.0%}"


def as_rows(images):
    return np.reshape(images, (len(images), -1))


def test_scikit_learns_checks():
    rows = {"image_shape": (1, -1), "value_range": None}
    encoder = make_pipeline(FunctionTransformer(as_rows), Ridge())
    results = check_estimator(BayesianReconstructor(encoder=encoder, **rows), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) >= 52
