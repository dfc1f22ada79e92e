"""Learn receptive fields from maps of features, on plain arrays.

`ReceptiveFieldEncoder` describes the method. A *field* here is a Gaussian window on the image with
a weight for each layer, and each field gives one kernel ridge regression for all targets. Maps are
a list with an array (image, channel, cell) for each layer, whose cells form a (rows, columns) grid.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import methodcaller

import numpy as np
import scipy.linalg
from scipy.optimize import nnls
from sklearn.cluster import KMeans

from .._device import Array, namespace, to_device
from .._parallel import thread_map
from ._solver import RidgeSolver, column_squares

Maps = Sequence[np.ndarray]
Grid = tuple[int, int]

RESOLUTION = 28  # points on each side of a reported receptive field

# Positions and window sizes (standard deviations) are fractions of the image's side.
_FIRST_CENTERS, _FIRST_SIZE = (0.2, 0.5, 0.8), 0.17
_REFINED_SIZES = (0.12, 0.08, 0.05)
_N_REFINED = 8  # fields that each refinement adds
_SMOOTH, _ROUGH, _POOLED = 1.3, 0.7, 4.0  # cells over which the weights are correlated
_GAMMA = 0.25  # the kernel bends gently, since squared distances between images average 2
_JITTER = 1e-3  # added to the kernel's diagonal, which is 1
_ALPHAS = np.logspace(-2, 4, 25)
_PRIOR_STRENGTH = 40.0  # one over the prior variance of a stacking weight
_SEARCH_IMAGES, _SEARCH_LANDMARKS, _SEARCH_TARGETS = 3000, 1000, 256
_MAX_COEFFICIENTS = 2.5e8  # in the fitted model, which then take 1 GB
_BLOCK_VALUES = 2**24  # in the largest array for a block of targets


@dataclass(frozen=True)
class Field:
    """A window on the image, the smoothness of the weights in it, and each layer's share."""

    layers: np.ndarray
    center: tuple[float, float] = (0.5, 0.5)
    size: float = math.inf
    smoothness: float = _SMOOTH

    def basis(self, grid: Grid) -> np.ndarray:
        """``B`` (cell, pattern), where ``B B'`` is the prior covariance of a channel's weights."""
        variances, patterns = np.ones(1), np.ones((1, 1))
        for n_cells, center in zip(grid, self.center, strict=True):
            cells = np.arange(n_cells)
            # A cell averages over its own width, whose variance is a twelfth of its square.
            window = _gaussian((cells + 0.5) / n_cells - center, self.size**2 + n_cells**-2 / 12)
            correlation = _gaussian(cells[:, None] - cells, self.smoothness**2)
            values, vectors = np.linalg.eigh(window[:, None] * correlation * window)
            variances, patterns = np.kron(variances, values.clip(min=0)), np.kron(patterns, vectors)
        order = np.argsort(-variances)
        kept = order[: np.searchsorted(np.cumsum(variances[order]), 0.98 * variances.sum()) + 1]
        # Rounding removes the window's far tails, whose subnormal products are very slow.
        return (patterns[:, kept] * np.sqrt(variances[kept])).round(6).astype(np.float32)


class FieldRidge:
    """Kernel ridge regression on one field, in the span of the first images (the landmarks)."""

    def __init__(
        self,
        field: Field,
        maps: Maps,
        grids: Sequence[Grid],
        groups: np.ndarray,
        n_landmarks: int,
        device: str | None,
    ) -> None:
        self.field, self._grids = field, grids
        self.bases: dict[int, np.ndarray] = {}
        products = np.zeros((len(groups), n_landmarks), np.float32)
        squares = np.zeros(len(groups), np.float32)
        for layer in np.flatnonzero(field.layers).tolist():
            basis = field.basis(grids[layer])
            z = _windowed(maps[layer], basis)
            own = column_squares(z.T)
            factor = np.float32(field.layers[layer] / own.mean() if own.any() else 0)
            self.bases[layer] = basis * np.sqrt(factor)
            products += factor * (z @ z[:n_landmarks].T)
            squares += factor * own
        self.squares = squares[:n_landmarks]
        kernel = _rbf(products, squares, self.squares)
        # With the landmarks' kernel as L L', plain ridge on K L'^-1 is kernel ridge (Nystroem).
        cholesky = np.linalg.cholesky(kernel[:n_landmarks] + _JITTER * np.eye(n_landmarks))
        self._whitener = scipy.linalg.lapack.strtri(cholesky, lower=True)[0].T
        self.solver = RidgeSolver(
            kernel @ self._whitener,
            groups=groups,
            alphas=_ALPHAS,
            cv="gcv",
            standardize=False,
            device=device,
        )

    def held_out(self, Y: np.ndarray) -> np.ndarray:
        """Each image's prediction from a fit without it."""
        return Y - self.solver.solve(Y).held_out_residuals()

    def fit(self, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Coefficients (landmark, target) on the kernel, intercepts, and `held_out`."""
        fit = self.solver.solve(Y)
        model = fit.model()
        coef = self._whitener @ model.coef().T
        return coef, model.intercept(), Y - fit.held_out_residuals()

    def explain(self, coef: np.ndarray, maps: Maps) -> tuple[np.ndarray, np.ndarray]:
        """Each target's shares by position (target, y, x) and by layer (target, layer).

        They come from the prediction's gradient at the mean image, where the maps are 0.
        """
        coef = coef * np.exp(-_GAMMA * self.squares)[:, None]
        layers = np.zeros((coef.shape[1], len(maps)), np.float32)

        def in_layer(layer: int) -> np.ndarray:
            landmarks, basis = maps[layer][: len(coef)], self.bases[layer]
            z = _windowed(landmarks, basis)
            gradient = coef.T @ z
            layers[:, layer] = column_squares(z @ gradient.T)  # the variance of this layer's part
            weights = gradient.reshape(len(gradient), -1, basis.shape[1])
            weights *= np.sqrt(np.einsum("icp,icp->c", landmarks[:64], landmarks[:64]))[:, None]
            energy = np.square(weights @ basis.T).sum(axis=1)
            return layers[:, [layer]] * _shares(energy) @ _interpolation(self._grids[layer])

        places = np.sum(thread_map(in_layer, self.bases), axis=0)
        return _shares(places), _shares(layers)


@dataclass
class FieldModel:
    """The fitted function from maps to standardised targets, for NumPy arrays or tensors.

    Attributes
    ----------
    landmarks : list of ndarray of shape (landmark, channel, cell)
        Some training images' maps.
    covariances : list of dict
        For each layer, the numbers of the fields that use it, and their ``B B'`` (cell, cell).
    squares : ndarray of shape (field, landmark)
        The landmarks' squared lengths under each field.
    targets, coefs : list of ndarray of shape (target,) and (landmark, target)
        The targets that use each field, and their coefficients on its kernel.
    intercept : ndarray of shape (target,)
    output : ndarray of shape (4, target)
        The arguments of `_bend`.
    """

    landmarks: list[np.ndarray]
    covariances: list[dict[int, np.ndarray]]
    squares: np.ndarray
    targets: list[np.ndarray]
    coefs: list[np.ndarray]
    intercept: np.ndarray
    output: np.ndarray

    def predict(self, maps: Sequence[Array]) -> Array:
        """Predictions (image, target), for a batch of images."""
        xp, n_images, device = namespace(maps[0]), len(maps[0]), maps[0].device
        n_fields, n_landmarks = self.squares.shape

        def move(values: np.ndarray) -> Array:
            return to_device(values, None if xp is np else str(device))

        def zeros(*shape: int) -> Array:
            return xp.zeros(shape, dtype=maps[0].dtype, device=device)

        products, squares = zeros(n_fields, n_images, n_landmarks), zeros(n_fields, n_images)
        for x, landmarks, covariances in zip(maps, self.landmarks, self.covariances, strict=True):
            if not covariances:
                continue
            fields = move(np.array(list(covariances)))
            # Weighting only the new images lets one product with the landmarks serve all fields.
            weighted = x.reshape(1, -1, x.shape[2]) @ move(np.array(list(covariances.values())))
            weighted = weighted.reshape(len(fields), n_images, -1)
            found = (
                weighted.reshape(-1, weighted.shape[2]) @ move(landmarks).reshape(n_landmarks, -1).T
            )
            products[fields] += found.reshape(len(fields), n_images, n_landmarks)
            squares[fields] += (weighted * x.reshape(n_images, -1)).sum(-1)
        kernels = _rbf(products, squares, move(self.squares))
        total = zeros(n_images, 1) + move(self.intercept)
        for kernel, targets, coef in zip(kernels, self.targets, self.coefs, strict=True):
            total[:, move(targets)] += kernel @ move(coef)
        return _bend(total, *move(self.output))


@dataclass
class FieldFit:
    """What `fit_fields` found. `places` is (target, y, x), and `layers` (target, layer)."""

    model: FieldModel
    held_out: np.ndarray
    places: np.ndarray
    layers: np.ndarray


def fit_fields(
    maps: list[np.ndarray],
    grids: Sequence[Grid],
    Y: np.ndarray,
    *,
    groups: np.ndarray,
    sites: np.ndarray,
    n_landmarks: int,
    device: str | None,
    seed: int,
    progress: Callable[[], object],
) -> FieldFit:
    """Find fields, weight them for each target, and fit.

    The images must be in random order, and `Y` (image, target) standardised. `groups` labels the
    images that are held out together, and `sites` the targets whose weights should be alike.
    `progress` is called after each step. To save memory, `maps` is emptied.
    """
    exact, n_landmarks = len(Y) <= n_landmarks, min(n_landmarks, len(Y))
    # The search holds all of its regressions at once, so with many images it uses smaller ones.
    n_search = len(Y) if exact else min(_SEARCH_IMAGES, len(Y))
    n_search_landmarks = n_landmarks if exact else min(_SEARCH_LANDMARKS, n_landmarks, n_search)

    def build(field: Field, n: int = n_search, m: int = n_search_landmarks) -> FieldRidge:
        progress()
        return FieldRidge(field, [layer[:n] for layer in maps], grids, groups[:n], m, device)

    n_jobs = None if device is None else 1
    ridges = _search(build, maps, grids, Y[:n_search], sites, seed, n_jobs)
    moments = []
    for block in _blocks(Y.shape[1], n_search * len(ridges)):
        y = Y[:n_search, block]
        moments.append(_moments(thread_map(methodcaller("held_out", y), ridges, n_jobs), y))
        progress()
    gram, cross = map(np.concatenate, zip(*moments, strict=True))
    n_active = max(int(_MAX_COEFFICIENTS / n_landmarks / Y.shape[1]), 3)
    weights, shares = _stack(gram, cross, sites, n_active)
    used = np.flatnonzero(weights.any(axis=0))
    if exact:
        final: Iterable[FieldRidge] = [ridges[number] for number in used]
    else:
        fields = [ridges[number].field for number in used]
        final = (build(field, len(Y), n_landmarks) for field in fields)
    del moments, gram, ridges
    return _combine(final, weights[:, used], shares[:, used], maps, Y, n_landmarks)


def _combine(
    ridges: Iterable[FieldRidge],
    weights: np.ndarray,
    shares: np.ndarray,
    maps: list[np.ndarray],
    Y: np.ndarray,
    n_landmarks: int,
) -> FieldFit:
    """Fit each field to the targets that give it a weight, and add up the results."""
    held_out, intercept = np.zeros_like(Y), np.zeros(Y.shape[1], np.float32)
    places = np.zeros((Y.shape[1], RESOLUTION**2), np.float32)
    layers = np.zeros((Y.shape[1], len(maps)), np.float32)
    squares = np.empty((weights.shape[1], n_landmarks), np.float32)
    covariances: list[dict[int, np.ndarray]] = [{} for _ in maps]
    targets = [np.flatnonzero(column) for column in weights.T]
    coefs = [np.empty((n_landmarks, len(some)), np.float32) for some in targets]
    for number, ridge in enumerate(ridges):
        for block in _blocks(len(targets[number]), max(4 * len(Y), *(x[0].size for x in maps))):
            some = targets[number][block]
            weight, share = weights[some, number], shares[some, number, None]
            coef, offset, predicted = ridge.fit(Y.take(some, axis=1))
            coefs[number][:, block] = weight * coef
            intercept[some] += weight * offset
            held_out[:, some] += weight * predicted
            by_place, by_layer = ridge.explain(coef, maps)
            places[some] += share * by_place
            layers[some] += share * by_layer
        squares[number] = ridge.squares
        for layer, basis in ridge.bases.items():
            covariances[layer][number] = basis @ basis.T
    landmarks = [maps.pop(0)[:n_landmarks].copy() for _ in range(len(maps))]
    output = _fit_output(held_out, Y)
    model = FieldModel(landmarks, covariances, squares, targets, coefs, intercept, output)
    fields = _shares(places).reshape(-1, RESOLUTION, RESOLUTION)
    return FieldFit(model, held_out, fields, _shares(layers))


def field_centers(places: np.ndarray) -> np.ndarray:
    """The centre of mass (target, [y, x]) of what lies above half of each field's peak."""
    places = places.reshape(len(places), -1)
    above = _shares((places - places.max(axis=1, keepdims=True) / 2).clip(min=0))
    return above @ ((np.indices((RESOLUTION, RESOLUTION)).reshape(2, -1).T + 0.5) / RESOLUTION)


def _search(
    build: Callable[[Field], FieldRidge],
    maps: Maps,
    grids: Sequence[Grid],
    Y: np.ndarray,
    sites: np.ndarray,
    seed: int,
    n_jobs: int | None,
) -> list[FieldRidge]:
    """Go from whole layers to ever smaller windows, placed where the targets look."""
    ridges = thread_map(build, map(Field, np.eye(len(maps))), n_jobs)
    if Y.shape[1] > _SEARCH_TARGETS:  # each site's best predicted target first, then its second
        order = np.argsort(np.min([ridge.solver.solve(Y).error for ridge in ridges], axis=0))
        ranks = np.empty(len(order), int)
        ranks[np.argsort(sites[order], kind="stable")] = np.arange(len(order))
        ranks -= np.searchsorted(np.sort(sites), sites[order])
        Y = Y[:, order[np.argsort(ranks, kind="stable")[:_SEARCH_TARGETS]]]
    found: list[tuple[np.ndarray, ...]] = []

    def assess(ridge: FieldRidge) -> tuple[np.ndarray, ...]:
        coef, _, held_out = ridge.fit(Y)
        return held_out, *ridge.explain(coef, maps)

    def estimate() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each target's centre, layer shares and explained variance, by the fields so far."""
        found.extend(thread_map(assess, ridges[len(found) :], n_jobs))
        held_out, places, layers = zip(*found, strict=True)
        gram, cross = _moments(held_out, Y)
        weights, shares = _stack(gram, cross, np.arange(Y.shape[1]), len(ridges))
        places, layers = (np.einsum("tf,fti->ti", shares, part) for part in (places, layers))
        explained = np.einsum("tf,fit,it->t", weights, held_out, Y, optimize=True) / len(Y)
        return field_centers(places), layers, explained.clip(min=1e-3)

    spatial = np.array([grid != (1, 1) for grid in grids])

    def mix(layers: np.ndarray, importance: np.ndarray, allowed: np.ndarray | bool) -> np.ndarray:
        shares = _shares((importance @ layers + 1e-9) * allowed)
        return _shares(np.where(shares > shares.max() / 10, shares, 0))

    _, layers, explained = estimate()
    fields = [Field(mix(layers, explained, True), smoothness=s) for s in (_ROUGH, _POOLED)]
    for center in itertools.product(_FIRST_CENTERS, _FIRST_CENTERS):
        fields.append(Field(mix(layers, explained, spatial), center, _FIRST_SIZE))
    ridges += thread_map(build, fields, n_jobs)
    for size in _REFINED_SIZES:
        centers, layers, explained = estimate()
        # Moving half of the weight to other layers counts about as much as moving by one window.
        points = np.c_[centers / size, 1.5 * layers].round(3)
        clusters = KMeans(min(_N_REFINED, len(np.unique(points, axis=0))), random_state=seed)
        labels = clusters.fit_predict(points, sample_weight=explained)
        fields = []
        for label in np.unique(labels):
            importance = _shares(explained * (labels == label))
            fields.append(
                Field(mix(layers, importance, spatial), tuple(importance @ centers), size)
            )
        ridges += thread_map(build, fields, n_jobs)
    return ridges


def _moments(held_out: Sequence[np.ndarray], Y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``P'P`` and ``P'y`` of each target's held-out predictions P, over its noise variance."""
    P = np.stack([predicted.T for predicted in held_out], axis=1)  # (target, field, image)
    # Leaving out an image moves the mean away from it. That would count against every field.
    P += Y.T[:, None] / (len(Y) - 1)
    gram, cross = P @ P.mT, np.einsum("tfi,it->tf", P, Y)
    errors = column_squares(Y)[:, None] - 2 * cross + gram.diagonal(axis1=1, axis2=2)
    noise = (errors.min(axis=1) / len(Y)).clip(min=1e-2)
    return gram / noise[:, None, None], cross / noise[:, None]


def _stack(
    gram: np.ndarray, cross: np.ndarray, sites: np.ndarray, n_active: int
) -> tuple[np.ndarray, np.ndarray]:
    """Non-negative weights (target, field), by least squares under a hierarchical prior.

    A target's weights scatter about its site's, those about all sites', and those about equal
    weights. So a target with few images or much noise borrows from the others. Each keeps at most
    `n_active` fields. The second result is each field's share of the target's prediction.
    """

    def solve(gram: np.ndarray, cross: np.ndarray, prior: np.ndarray) -> np.ndarray:
        root = np.linalg.cholesky(gram + _PRIOR_STRENGTH * np.eye(len(prior)))
        return nnls(root.T, np.linalg.solve(root, cross + _PRIOR_STRENGTH * prior))[0]

    def pool(gram: np.ndarray, cross: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What some members say about their common mean, once their scatter is allowed for."""
        both = np.concatenate([gram, cross[..., None]], axis=-1)
        scatter = gram / _PRIOR_STRENGTH + np.eye(gram.shape[-1], dtype=gram.dtype)
        both = np.linalg.solve(scatter, both).sum(axis=0)
        return both[:, :-1], both[:, -1]

    members = np.split(np.argsort(sites, kind="stable"), np.cumsum(np.bincount(sites))[:-1])
    by_site = [
        pool(gram[own], cross[own]) if len(own) > 1 else (gram[own[0]], cross[own[0]])
        for own in members
    ]
    equal = np.full(cross.shape[1], 1 / cross.shape[1])
    site_grams, site_crosses = map(np.array, zip(*by_site, strict=True))
    overall = solve(*pool(site_grams, site_crosses), equal)
    weights = np.zeros(cross.shape, np.float32)
    for own, site_gram, site_cross in zip(members, site_grams, site_crosses, strict=True):
        prior = solve(site_gram, site_cross, overall) if len(own) > 1 else overall
        for target in own:
            found = solve(gram[target], cross[target], prior)
            if np.count_nonzero(found) > n_active:
                best = np.argsort(-found)[:n_active]
                start = prior[best] + (prior.sum() - prior[best].sum()) / n_active
                found = np.zeros_like(found)
                found[best] = solve(gram[target][np.ix_(best, best)], cross[target, best], start)
            weights[target] = found
    return weights, _shares(weights * np.sqrt(gram.diagonal(axis1=1, axis2=2)))


def _fit_output(held_out: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Fit each target's `_bend`, and apply it to `held_out` in place."""
    blocks, found = _blocks(Y.shape[1], 8 * len(Y)), []
    for block in blocks:
        p = held_out[:, block]
        spread = np.sqrt(column_squares(p) / len(p)) + 1e-6
        curve = _bend(p, spread, 0, 0, 1)
        offset = curve.mean(axis=0)
        slope = ((curve - offset) * p).sum(axis=0) / (len(p) * spread**2)
        curve -= offset + slope * p
        cross = (curve * (Y[:, block] - p)).sum(axis=0)
        found.append([spread, offset, slope, cross, column_squares(curve)])
    spread, offset, slope, cross, squares = np.concatenate(found, axis=1)
    overall = cross.sum() / (squares.sum() + _PRIOR_STRENGTH)
    amount = (cross + _PRIOR_STRENGTH * overall) / (squares + _PRIOR_STRENGTH)
    output = np.array([spread, -amount * offset, 1 - amount * slope, amount], np.float32)
    for block in blocks:
        held_out[:, block] = _bend(held_out[:, block], *output[:, block])
    return output


def _bend(p: Array, spread: Array, offset: Array, slope: Array, amount: Array) -> Array:
    """A line plus a rounded V: one slope below the mean and another above it, as in a rectifier."""
    return offset + slope * p + amount * (p * p + spread * spread) ** 0.5


def _rbf(products: Array, squares: Array, landmark_squares: Array) -> Array:
    distances = squares[..., None] + landmark_squares[..., None, :] - 2 * products
    return namespace(products).exp(-_GAMMA * distances)


def _windowed(maps: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return (maps.reshape(-1, maps.shape[-1]) @ basis).reshape(len(maps), -1)


def _blocks(n_targets: int, values_per_target: int) -> list[slice]:
    step = max(_BLOCK_VALUES // values_per_target, 1)
    return [slice(start, start + step) for start in range(0, n_targets, step)]


def _interpolation(grid: Grid) -> np.ndarray:
    """Spreads each cell over the points of a reported field: (cell, point)."""
    if grid == (1, 1):
        return np.full((1, RESOLUTION**2), RESOLUTION**-2, np.float32)
    points = (np.arange(RESOLUTION) + 0.5) / RESOLUTION
    by_axis = [
        _gaussian((np.arange(n)[:, None] + 0.5) / n - points, (0.55 / min(n, RESOLUTION)) ** 2)
        for n in grid
    ]
    spread = np.kron(*(axis / axis.sum(axis=0) for axis in by_axis))  # an even map stays even
    return (spread * len(spread) / RESOLUTION**2).round(9).astype(np.float32)


def _gaussian(distances: np.ndarray, variance: float) -> np.ndarray:
    return np.exp(-(distances**2) / (2 * variance))


def _shares(values: np.ndarray) -> np.ndarray:
    """Scale non-negative values to a sum of 1 along the last axis. Zeros become equal shares."""
    values = np.where(values.any(axis=-1, keepdims=True), values, 1)
    return values / values.sum(axis=-1, keepdims=True)
