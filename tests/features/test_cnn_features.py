import copy
import multiprocessing
import os
import pickle
import weakref
from typing import ClassVar

import joblib
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator
from torch import nn
from torchvision.transforms.functional import normalize

from skecog import CNNFeatures, as_trials
from skecog.features._winograd import WinogradConv2d

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 16, 16, 3), dtype=np.uint8)


class Counted(nn.Module):
    """Counts the images that reach each layer, across copies, apart from those of `fit`."""

    seen: ClassVar[dict] = {}

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.a, self.norm, self.relu = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True)
        self.drop, self.b = nn.Dropout(), nn.Conv2d(4, 5, 3)
        self.gain = 1.0

    def forward(self, x):
        for name, layer in self.named_children():
            self.seen[name] = self.seen.get(name, 0) + len(x) * torch.is_inference_mode_enabled()
            x = layer(self.gain * x if name == "b" else x)
        return x


def small(model=None, layers="all", **settings):
    defaults = {"image_size": 16, "cache": False, "batch_size": 2}
    return CNNFeatures(model or Counted(), layers, **defaults | settings)


def counted(features, images=IMAGES):
    Counted.seen.clear()
    return features.fit_transform(images), Counted.seen.get("a", 0)


def as_input(images):
    pixels = torch.tensor(images).permute(0, 3, 1, 2) / 255
    return normalize(pixels, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def test_vgg16_equals_the_plain_network_after_each_relu():
    images = np.random.default_rng(0).integers(0, 256, (3, 224, 224, 3), dtype=np.uint8)
    features = CNNFeatures(cache=False).fit(images)
    ours, x = features.transform(images), as_input(images)
    vgg, expected = timm.create_model("vgg16.tv_in1k", pretrained=True).eval(), []
    for layer in vgg.modules():
        if isinstance(layer, nn.ReLU):
            layer.register_forward_hook(lambda _, __, out: expected.append(out.mean((2, 3))))
    with torch.no_grad():
        logits = vgg(x)
    assert np.allclose(ours, torch.cat([*expected, logits], 1), atol=1e-4)
    names = list(features.layer_slices_)
    assert (len(names), names[0], names[6], names[12:]) == (
        (16, "conv1_1", "conv3_3", ["conv5_3", "fc6", "fc7", "fc8"])
    )
    assert len(pickle.dumps(features)) < 10_000


def test_a_torchvision_vgg_has_both_kinds_of_names():
    with torch.device("meta"):
        vgg = torchvision.models.vgg11()
    vgg.classifier[0], vgg.classifier[3] = nn.Linear(25088, 8), nn.Linear(8, 4096)
    vgg.to_empty(device="cpu")
    for parameter in vgg.parameters():
        nn.init.normal_(parameter, std=0.05)
    paper = small(vgg, ["fc7", "conv3_2"], image_size=32).fit_transform(IMAGES)
    own = small(vgg, ["classifier.4", "features.9"], image_size=32).fit_transform(IMAGES)
    assert np.allclose(paper, own, atol=1e-4)


@given(st.integers(1, 5))
def test_pooling_precedes_an_in_place_relu_and_the_module_is_untouched(pool_size):
    module = Counted().train()
    before = copy.deepcopy(module.state_dict())
    ours = small(module, ["b", "norm"], pool_size=pool_size).fit_transform(IMAGES)
    assert module.training
    assert all(p.requires_grad and p.is_contiguous() for p in module.parameters())
    assert all(torch.equal(before[name], value) for name, value in module.state_dict().items())
    with torch.no_grad():
        maps = module.eval()(as_input(IMAGES)), module.norm(module.a(as_input(IMAGES)))
    expected = [nn.functional.adaptive_avg_pool2d(m, pool_size).flatten(1) for m in maps]
    assert expected[1].min() < 0
    assert np.allclose(ours, torch.cat(expected, 1), atol=1e-5)


def test_transformer_tokens_and_channels_last_maps_are_pooled_over_space():
    vit = timm.models.VisionTransformer(16, 4, embed_dim=6, depth=1, num_heads=1).eval()
    tokens = []
    ours = small(vit, "blocks.0", pool_size=4).fit_transform(IMAGES)
    vit.blocks[0].register_forward_hook(lambda _, __, out: tokens.append(out.detach()))
    vit(as_input(IMAGES))
    assert np.allclose(ours, tokens[0][:, 1:].mT.flatten(1), atol=1e-4)
    permuted = small(torchvision.ops.Permute([0, 2, 3, 1]), normalize=None).fit_transform(IMAGES)
    assert np.allclose(permuted, IMAGES.mean((1, 2)) / 255, atol=1e-5)


def test_a_module_that_calls_view_works():
    class Viewing(nn.Module):
        def forward(self, x):
            return x.view(len(x), -1)

    assert np.allclose(
        small(Viewing()).fit_transform(IMAGES), as_input(IMAGES).flatten(1), atol=1e-6
    )


def test_repeats_are_computed_once_and_the_pass_stops_early():
    result, n = counted(small(layers="relu"), IMAGES[[0, 1, 0, 2, 3, 1]])
    assert n == 4
    assert "b" not in Counted.seen or Counted.seen["b"] == 0
    assert np.array_equal(result[0], result[2])


def test_forward_is_transform_with_a_gradient():
    features = small(layers=["norm", "b"], pool_size=2).fit(IMAGES)
    pixels = (torch.tensor(IMAGES).permute(0, 3, 1, 2) / 255).requires_grad_()
    output = features.forward(pixels)
    assert np.allclose(output.detach(), features.transform(IMAGES), atol=1e-5)
    assert torch.autograd.grad(output.sum(), pixels)[0].abs().min() > 0


def test_bfloat16_is_close():
    exact, rough = (small(precision=p).fit_transform(IMAGES) for p in ("float32", "bfloat16"))
    assert 0 < np.abs(exact - rough).max() < 0.02 * np.abs(exact).max()


def test_a_search_over_layers_is_two_passes_at_most(tmp_path):
    Counted.seen.clear()
    pipeline = make_pipeline(small(cache=tmp_path), Ridge())
    search = GridSearchCV(pipeline, {"cnnfeatures__layers": ["a", "relu", "b"]}, cv=3)
    search.fit(IMAGES, np.arange(12))
    assert Counted.seen["a"] == 24


def test_a_loop_over_layers_is_two_passes_at_most(tmp_path):
    counts = [counted(small(layers=name, cache=tmp_path))[1] for name in ("norm", "a", "relu", "b")]
    assert counts == [12, 0, 12, 0]


def test_the_cache_is_never_stale(tmp_path, monkeypatch):
    def check(model=None, images=IMAGES, **settings):
        cached = small(model, cache=tmp_path / "cache", **settings).fit_transform(images)
        assert np.array_equal(cached, small(model, **settings).fit_transform(images))

    check()
    for setting in (
        ("pool_size", 2),
        ("image_size", 9),
        ("precision", "bfloat16"),
        ("normalize", None),
    ):
        check(**dict([setting]))
    for value_range in (0, 1), (0, 2):
        check(images=IMAGES / 255, value_range=value_range)
    retrained, retuned = Counted(), Counted()
    retrained.b.bias.data[0] += 1e-5
    retuned.gain = 1.00001
    check(retrained)
    check(retuned)
    path = tmp_path / "image.bmp"
    for image in IMAGES[:2]:
        Image.fromarray(image).save(path)
        os.utime(path, (0, 0))
        check(images=[path])
    forward = Counted.forward
    monkeypatch.setattr(Counted, "forward", lambda self, x: forward(self, 2 * x))
    check()


def test_damaged_entries_are_recomputed(tmp_path):
    expected, _ = counted(small(cache=tmp_path))
    first, second, *_ = tmp_path.glob("*/*.safetensors")
    first.write_bytes(first.read_bytes()[:-8])
    second.write_bytes(second.read_bytes()[:-4] + b"oops")
    result, n = counted(small(cache=tmp_path))
    assert n == 2
    assert np.array_equal(result, expected)


def test_the_cache_keeps_to_its_size_and_its_own_files(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(bytes(10_000))
    small(cache=tmp_path).fit_transform(IMAGES[:2])
    folder = next(path for path in tmp_path.iterdir() if path.is_dir())
    entry = next(folder.iterdir()).stat().st_size
    (folder / ".killed.partial").touch()
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    limited = small(cache=tmp_path, cache_size=4.5 * entry / 1e9)
    limited.fit_transform(IMAGES[2:6])
    assert len(list(folder.iterdir())) == 4
    assert counted(limited, IMAGES[2:6])[1] == 0
    assert (tmp_path / "model.safetensors").exists()


def test_an_unwritable_cache_only_warns(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="not being cached") as caught:
        assert small(cache=tmp_path / "file").fit_transform(IMAGES).shape == (12, 21)
    assert len(caught) == 1


def test_two_processes_share_a_cache(tmp_path):
    def churn(features):
        torch.set_num_threads(1)  # a forked child has none of its parent's OpenMP threads
        os._exit(any(not np.allclose(features.transform(IMAGES), expected) for _ in range(15)))

    expected = small(nn.Identity()).fit_transform(IMAGES)
    features = small(nn.Identity(), cache=tmp_path, cache_size=1e-6).fit(IMAGES)
    context = multiprocessing.get_context("fork")
    workers = [context.Process(target=churn, args=(features,)) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(60)
    assert [worker.exitcode for worker in workers] == [0, 0]


def test_a_damaged_file_is_refused_before_the_network_runs(tmp_path):
    paths = [tmp_path / f"{i}.png" for i in range(6)]
    for image, path in zip(IMAGES, paths, strict=False):
        Image.fromarray(image).save(path)
    paths[5].write_bytes(paths[5].read_bytes()[:300])
    with pytest.raises(ValueError, match="5.png"):
        counted(small(), paths)
    assert Counted.seen.get("a", 0) == 0


def test_weights_that_cannot_be_had_say_how_to_use_a_local_copy(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("no network")

    name = "test_resnet.r160_in1k"
    monkeypatch.setattr("timm.models._hub.hf_hub_download", offline)
    with pytest.raises(OSError, match=f"{name} could not be downloaded.*SKECOG_WEIGHTS"):
        small("test_resnet").fit(IMAGES)
    monkeypatch.setenv("SKECOG_WEIGHTS", str(tmp_path))
    file, fitted = tmp_path / f"{name}.safetensors", []
    for source in {}, {"weights": file}:
        local = timm.create_model(name)
        safetensors.torch.save_file(local.state_dict(), file)
        fitted.append(small(name, **source).fit(IMAGES))
        assert np.array_equal(fitted[-1].transform(IMAGES), small(local).fit_transform(IMAGES))
    with pytest.raises(ValueError, match="weights differ"):
        fitted[0].transform(IMAGES)
    file.write_bytes(b"not weights")
    with pytest.raises(ValueError, match="does not hold weights"):
        small(name).fit(IMAGES)


def test_loading_leaves_the_global_generator_alone():
    state = torch.get_rng_state()
    CNNFeatures("resnet18", image_size=17, cache=False).fit_transform(IMAGES)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layers": "c"}, "'c', which the model lacks. It has a, norm"),
        ({"layers": ["a", "a"]}, "each once"),
        ({"model": "vgg17"}, "not a pretrained timm model"),
        ({"model": 3}, "model=3"),
        ({"pool_size": 0}, "pool_size=0"),
        ({"precision": "half"}, "precision"),
        ({"image_size": 2}, "cannot take images"),
        ({"normalize": (0, 0)}, "normalize"),
        ({"device": "cuda:99"}, "device"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        small(**settings).fit(IMAGES)


def test_a_pickle_holds_no_memory_format_which_another_process_might_not_find():
    assert b"torch.channels_last" not in pickle.dumps(small(nn.Conv2d(3, 2, 3)).fit(IMAGES))


def test_a_cluster_gives_the_local_result_in_small_tasks(cluster):
    def n_tasks():
        return sum(cluster.run(lambda dask_worker: dask_worker.state.executed_count).values())

    features, before = small(nn.Conv2d(3, 2, 3), batch_size=3).fit(IMAGES), n_tasks()
    with joblib.parallel_config(backend="dask"):
        remote = features.transform(IMAGES)
    assert n_tasks() - before >= 4
    assert np.allclose(remote, features.transform(IMAGES), atol=1e-6)


def test_a_killed_worker_changes_no_feature(kill_a_worker):
    features, marker = small(nn.Conv2d(3, 2, 3), batch_size=1).fit(IMAGES), kill_a_worker()
    with joblib.parallel_config(backend="dask"):
        remote = features.transform(IMAGES)
    assert marker.exists()
    assert np.allclose(remote, features.transform(IMAGES), atol=1e-6)


def test_scikit_learn_checks_with_a_cache(tmp_path):
    form = {"image_shape": (1, -1), "value_range": None}
    features = CNNFeatures("resnet18", "layer1", image_size=16, cache=tmp_path, **form)
    results = check_estimator(features, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) >= 46


class Reading(nn.Module):
    """Whose result depends on things that are neither weights nor plain attributes."""

    shared: ClassVar[dict] = {}

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.options, self.mask = nn.Conv2d(3, 4, 3), {"mirror": False}, np.ones(14)

    def forward(self, x):
        x = self.conv(x).clamp(max=self.shared.get("ceiling", 100))
        x = x * torch.from_numpy(self.mask).float()
        return x.flip(3) if self.options["mirror"] else x


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net.options.update(mirror=True),
        lambda net: net.mask.put(3, 1.0001),
        lambda net: net.conv.register_forward_hook(lambda _, __, out: out.mT),
        lambda net: net.conv.register_forward_pre_hook(lambda _, args: args[0].flip(2)),
        lambda net: net.shared.update(ceiling=50),  # which only the bright images reach
    ],
)
def test_the_cache_sees_any_change_to_a_module(change, tmp_path, monkeypatch):
    monkeypatch.setattr(Reading, "shared", {})
    net, images = Reading(), IMAGES / 4.0
    settings = {"layers": "output", "pool_size": 3, "value_range": None}
    before = small(net, cache=tmp_path, **settings).fit_transform(images)
    assert len(list(tmp_path.glob("*/*"))) == len(images)
    change(net)
    after = small(net, cache=tmp_path, **settings).fit_transform(images)
    assert not np.array_equal(before, after)
    assert np.array_equal(after, small(net, **settings).fit_transform(images))


def test_a_module_that_branches_on_its_input_is_not_cached(tmp_path):
    class Branching(nn.Module):
        def forward(self, x):
            return -x if x.mean() > 5 else x

    small(Branching(), cache=tmp_path).fit_transform(IMAGES)
    assert not list(tmp_path.iterdir())


def test_files_in_another_order_than_the_responses_are_refused(tmp_path):
    for number, image in enumerate(IMAGES, 1):
        Image.fromarray(image).save(tmp_path / f"img{number}.png")
    names = [f"img{number}" for number in range(1, 13)]
    small().fit(tmp_path, as_trials(np.zeros((12, 2)), stimulus=names))
    with pytest.raises(ValueError, match="match_images"):
        small().fit(tmp_path, as_trials(np.zeros((12, 2)), stimulus=sorted(names)))


def test_a_fitted_transformer_ignores_later_parameters():
    features = small(layers="a").fit(IMAGES / 255)
    before = features.transform(IMAGES / 255)
    features.set_params(layers="b", pool_size=2, image_size=9, value_range=(0, 2))
    assert np.array_equal(features.transform(IMAGES / 255), before)


@pytest.mark.parametrize(("most", "remedy"), [(0, "smaller model"), (2, "smaller batch_size")])
def test_running_out_of_memory_names_the_remedy(most, remedy):
    class Hungry(nn.Module):
        def forward(self, x):
            if len(x) > most:
                raise torch.cuda.OutOfMemoryError("CUDA out of memory")
            return x

    with pytest.raises(MemoryError, match=remedy):
        small(Hungry(), batch_size=4).fit_transform(IMAGES)


@settings(max_examples=15)
@given(st.integers(1, 3), st.integers(14, 70), st.integers(14, 70))
def test_winograds_convolution_equals_the_direct_sum(n_images, height, width):
    torch.manual_seed(0)
    convolution = nn.Conv2d(64, 5, 3, padding=1).requires_grad_(False)
    maps = torch.randn(n_images, 64, height, width)
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    ours = WinogradConv2d(convolution)(maps)
    torch.set_num_threads(before)
    assert not torch.equal(ours, convolution(maps))
    assert torch.allclose(ours.double(), convolution.double()(maps.double()), atol=3e-5)


def test_threads_give_the_same_features_and_torch_keeps_its_setting():
    features, before = small("vgg16", "conv2_2", image_size=32).fit(IMAGES), torch.get_num_threads()
    results = []
    for n_threads in (1, 3):
        torch.set_num_threads(n_threads)
        results.append(features.transform(IMAGES[:7]))
        assert torch.get_num_threads() == n_threads
    torch.set_num_threads(before)
    assert np.allclose(*results, atol=1e-4)


def test_an_unloaded_network_is_freed_and_comes_back():
    images = np.random.default_rng(0).random((2, 32, 32, 3))
    settings = {"image_size": 32, "pretrained": False, "random_state": 0, "cache": False}
    features = CNNFeatures("resnet18", "layer1", **settings)
    before = features.fit_transform(images)
    network = weakref.ref(features._extraction.loader.load())
    CNNFeatures.unload()
    assert network() is None
    np.testing.assert_array_equal(features.transform(images), before)
