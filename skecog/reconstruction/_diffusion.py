"""Use an unconditional diffusers model as a denoiser of images."""

import os
from typing import Any, Self

import torch
from torch import Tensor

from .._optional import require
from ..images import as_size

_VARIANCE_EXPLODING = "ScoreSdeVeScheduler"
_CONSISTENCY = "CMStochasticIterativeScheduler"


class Denoiser:
    """A diffusion model, whatever it was trained to predict and in whichever space.

    A *state* is what the model diffuses: pixels in -1..1, or the latents of its autoencoder. A
    noise level `sigma` is the standard deviation of the noise that is added to a state.
    """

    def __init__(self, pipeline: Any) -> None:
        diffusers = require("diffusers")
        parts = pipeline.components
        self._unet, self._scheduler = parts.get("unet"), parts.get("scheduler")
        self._autoencoder = parts.get("vqvae") or parts.get("vae")
        is_plain = isinstance(self._unet, diffusers.UNet2DModel)
        if not is_plain or self._unet.class_embedding is not None:
            raise _not_unconditional(type(pipeline).__name__)
        self._kind = type(self._scheduler).__name__
        known = self._kind in (_VARIANCE_EXPLODING, _CONSISTENCY)
        if not (known or hasattr(self._scheduler, "alphas_cumprod")):
            raise ValueError(
                f"prior has a {self._kind}, whose noise levels are unknown. Pass a DDPM, DDIM, "
                "latent diffusion, score-based or consistency model."
            )
        channels, size = self._unet.config.in_channels, as_size(self._unet.config.sample_size)
        self.state_shape = (channels, *size)
        self.image_shape = tuple(self.to("cpu").decode(torch.zeros(1, *self.state_shape)).shape[1:])

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> Self:
        """Load a model from its folder, or from the Hugging Face Hub by its name."""
        pipelines, source = require("diffusers").DiffusionPipeline, os.fspath(source)
        try:
            # The index alone tells a text-to-image model, before its gigabytes are fetched.
            usable = "UNet2DModel" in pipelines.load_config(source).get("unet", [])
            with torch.random.fork_rng([]):  # building a model may draw its first weights
                pipeline = usable and pipelines.from_pretrained(source, low_cpu_mem_usage=False)
        except Exception as error:  # the hub, HTTP and file readers share no base class
            cause = f"{type(error).__name__}: {str(error)[:200]}"
            if os.path.isdir(source):
                raise ValueError(
                    f"prior={source!r} does not hold a whole diffusers model ({cause}). Download "
                    "it again, or write it with the pipeline's save_pretrained."
                ) from error
            raise OSError(
                f'prior={source!r} is not "smooth" or a folder, and no diffusers model of that '
                f"name could be downloaded ({cause}). To use a local copy, run `hf download "
                "NAME --local-dir FOLDER` on a machine with access, and pass that folder as prior."
            ) from error
        if not usable:
            raise _not_unconditional(source)
        return cls(pipeline)

    def to(self, device: str | torch.device) -> Self:
        """Move the networks, frozen and in float32."""
        for network in filter(None, (self._unet, self._autoencoder)):
            network.to(device, memory_format=torch.channels_last)
            network.float().eval().requires_grad_(False)
        return self

    def encode(self, images: Tensor) -> Tensor:
        """The states of images (n, *image_shape) in 0..1."""
        if self._autoencoder is None:
            return 2 * images - 1
        code = self._autoencoder.encode(2 * images - 1)
        latents = code.latent_dist.mode() if hasattr(code, "latent_dist") else code.latents
        return latents * self._autoencoder.config.scaling_factor

    def decode(self, states: Tensor) -> Tensor:
        """The images of states, in 0..1."""
        if self._autoencoder is not None:
            latents = states / self._autoencoder.config.scaling_factor
            states = self._autoencoder.decode(latents).sample
        return ((states + 1) / 2).clamp(0, 1)

    def denoise(self, noisy: Tensor, sigma: float) -> Tensor:
        """The model's estimate of the clean states."""
        scheduler = self._scheduler
        if self._kind == _VARIANCE_EXPLODING:  # It gives the score of images in 0..1.
            return noisy + sigma**2 / 2 * self._run((noisy + 1) / 2, sigma / 2)
        if self._kind == _CONSISTENCY:
            skip, out = scheduler.get_scalings_for_boundary_condition(sigma)
            scaled = noisy / (sigma**2 + scheduler.config.sigma_data**2) ** 0.5
            return skip * noisy + out * self._run(scaled, float(scheduler.sigma_to_t(sigma)))

        # The others scale a noisy state to unit variance, and know its noise by a step's number.
        signal = (1 + sigma**2) ** -0.5
        step = int((scheduler.alphas_cumprod - signal**2).abs().argmin())
        output = self._run(signal * noisy, step)
        return {
            "epsilon": noisy - sigma * output,
            "v_prediction": signal * (signal * noisy - sigma * output),
            "sample": output,
        }[scheduler.config.get("prediction_type", "epsilon")]

    def _run(self, inputs: Tensor, time: float) -> Tensor:
        output = self._unet(inputs, torch.full((len(inputs),), time, device=inputs.device)).sample
        return output[:, : inputs.shape[1]]  # any further channels are a learned variance


def _not_unconditional(name: str) -> ValueError:
    return ValueError(
        f"prior={name!r} is not an unconditional image model: it needs a text, a class or another "
        'input. Pass a pipeline around a plain UNet2DModel, such as "google/ddpm-cifar10-32".'
    )
