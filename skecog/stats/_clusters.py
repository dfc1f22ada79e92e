"""Cluster-based permutation tests over times, frequencies and neighbouring sites."""

import math
from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import sparse, stats
from scipy.sparse.csgraph import connected_components

from .._arrays import group_means
from .._parallel import thread_map
from .._parameters import one_of, whole_number, within
from ..trials import TrialsLike, find_absent, read_trials, unwrap
from ._contrasts import (
    Labellings,
    OneSample,
    OneWay,
    draw_signs,
    drift_factors,
    independent_units,
    read_labels,
)
from ._correction import max_p_values

_BATCH_VALUES = 2**22  # statistics that one thread holds at a time


@dataclass(frozen=True)
class Clusters:
    """The clusters in a stack of maps, as `find_clusters` returns them.

    Parameters
    ----------
    shape : tuple of int
        Of the stack, ``(n_maps, ...)``.
    cells : ndarray of int of shape (n_cells,)
        The flat indices of the cells that pass the threshold.
    members : ndarray of int of shape (n_cells,)
        The cluster of each of those, from 0.
    masses : ndarray of shape (n_clusters,)
        The absolute sum of each cluster's values.

    Examples
    --------
    >>> find_clusters(np.array([[3.0, 3, 0, 4]]), 2).masses
    array([6., 4.])
    """

    shape: tuple[int, ...]
    cells: np.ndarray
    members: np.ndarray
    masses: np.ndarray

    def largest(self) -> np.ndarray:
        """Return each map's largest mass.

        Returns
        -------
        ndarray of shape (n_maps,)
            0 for a map without clusters.
        """
        largest = np.zeros(self.shape[0])
        np.maximum.at(largest, self.cells // math.prod(self.shape[1:]), self.masses[self.members])
        return largest

    def paint(self, values: np.ndarray, fill: float = 0) -> np.ndarray:
        """Give each cell a value of its cluster.

        Parameters
        ----------
        values : ndarray of shape (n_clusters,)
            Such as `masses`, or their p-values.
        fill : float, default=0
            For the cells outside all clusters.

        Returns
        -------
        ndarray
            With the shape of the maps.
        """
        painted = np.full(self.shape, fill, values.dtype)
        painted.flat[self.cells] = values[self.members]
        return painted


def find_clusters(
    maps: np.ndarray, threshold: float, *, tail: int = 1, adjacency: sparse.sparray | None = None
) -> Clusters:
    """Join the neighbouring cells that pass a threshold, in many maps at once.

    Parameters
    ----------
    maps : ndarray of shape (n_maps, ...)
        Statistics. Cells are neighbours if they are one step apart along one axis after the first.
    threshold : float
        What a cell must exceed. It is not negative, whatever the tail.
    tail : {1, -1, 0}, default=1
        Look above `threshold`, below ``-threshold``, or at both, which form separate clusters.
    adjacency : sparse array of shape (n_sites, n_sites), optional
        If given, the second axis of `maps` holds sites, and these are their neighbours.

    Returns
    -------
    Clusters
        ``largest()`` gives each map's largest mass, for a null distribution, and
        ``paint(masses)`` gives each cell its cluster's mass.

    Notes
    -----
    Few cells pass a threshold, so only those become the nodes of a graph, whose connected
    components are the clusters of all the maps.

    Examples
    --------
    >>> clusters = find_clusters(np.array([[3.0, 3, 0, 4], [0, 5, -5, 0]]), 2)
    >>> clusters.largest(), clusters.paint(clusters.masses)[0]
    (array([6., 5.]), array([6., 6., 0., 4.]))
    """
    flat = maps.ravel()
    signs = (flat > threshold).view(np.int8) if tail >= 0 else np.zeros(len(flat), np.int8)
    if tail <= 0:
        signs -= flat < -threshold
    cells = np.flatnonzero(signs != 0)
    node = np.empty(len(flat), np.int32)
    node[cells] = np.arange(len(cells))
    edges = [np.empty((2, 0), np.int32)]
    for axis in range(1, maps.ndim):
        stride = math.prod(maps.shape[axis + 1 :])
        place = cells // stride % maps.shape[axis]
        if axis == 1 and adjacency is not None:
            which, site = sparse.triu(adjacency + adjacency.T, 1, "csr")[place].nonzero()
            start, end = cells[which], cells[which] + (site - place[which]) * stride
        else:
            start = cells[place < maps.shape[axis] - 1]
            end = start + stride
        joined = signs[start] == signs[end]
        edges.append(np.array([node[start[joined]], node[end[joined]]]))
    pairs = np.concatenate(edges, axis=1)
    graph = sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(len(cells),) * 2)
    members = connected_components(graph, directed=False)[1]
    return Clusters(maps.shape, cells, members, np.abs(np.bincount(members, flat[cells])))


def cluster_test(
    X: TrialsLike,
    y: ArrayLike | str | None = None,
    *,
    threshold: float | None = None,
    adjacency: ArrayLike | sparse.sparray | float | None = None,
    tail: int = 0,
    equal_var: bool | None = None,
    n_permutations: int = 1000,
    random_state: int | np.random.Generator | None = 0,
    n_jobs: int | None = None,
) -> xr.Dataset:
    """Test trials against zero, or between classes, by clusters of neighbouring cells.

    Neighbouring times and frequencies whose statistic passes a threshold form a cluster. Its mass,
    the sum of the statistic, is compared with the largest mass of each permutation [1]_. The chance
    of any false cluster is then at most the p-value at which one is accepted. A significant cluster
    shows that there is an effect, but not exactly where it begins or ends [2]_.

    Parameters
    ----------
    X : array, DataArray or mne.Epochs of shape (trial, channel, ...)
        One subject's single trials. For a test against zero they must be relative to a baseline.
        A plain 2-D array is (trial, time), unless `adjacency` is given. Bad channels and triggers
        are left out, and absent ones are skipped in their trials.
    y : array of shape (trial,) or str, optional
        Class labels, or the name of a coordinate that holds them.
    threshold : float, optional
        The size of t (without `y`) or F that a cell must exceed. By default that of p = 0.05.
    adjacency : array or sparse array of shape (channel, channel), or float, optional
        Which sites are neighbours; or the distance, in the unit of their positions ``x``, ``y``
        and ``z``, within which they are. By default no cluster spans two sites.
    tail : {0, 1, -1}, default=0
        Without `y`, look for means on both sides of zero, above it, or below it.
    equal_var : bool, optional
        With `y`, whether to use the ordinary F, or one that allows each class its own variance.
        By default the ordinary one, unless the classes clearly differ in both size and variance.
    n_permutations : int, default=1000
        Number of permutations.
    random_state : int, Generator or None, default=0
        Seed. The result does not depend on `n_jobs`.
    n_jobs : int, optional
        Number of threads. By default all cores.

    Returns
    -------
    xarray.Dataset
        Over the axes of `X` after ``trial``:

        statistic
            t or F. NaN at channels that were left out.
        cluster
            Numbered from 1 in order of falling mass; 0 for none.
        p_value
            That of the cell's cluster; 1 outside all clusters.

        The attributes hold the ``threshold`` and the number of independent samples, ``n_units``.

    See Also
    --------
    responsive, selective : For a conclusion about each site.

    Notes
    -----
    For unlabelled trials the clusters are those of MNE's ``permutation_cluster_1samp_test`` and
    ``permutation_cluster_test``. Labels are respected. Repeats of a stimulus are averaged and
    count once, unless there are too few stimuli (under 20, or one for each class), in which case
    the result holds for those stimuli alone. Classes are permuted as
    `~skecog.model_selection.Exchangeability` allows. Against zero, the signs of the samples are
    flipped, which assumes that noise is symmetric. If the values drift over the session, t is
    scaled down to allow for it, with a warning.

    References
    ----------
    .. [1] Maris and Oostenveld (2007). Nonparametric statistical testing of EEG- and MEG-data.
    .. [2] Sassenhagen and Draschkow (2019). Cluster-based permutation tests of MEG/EEG data do not
       establish significance of effect latency or location.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(40, 2, 30))
    >>> X[:, 0, 10:15] += 1
    >>> result = cluster_test(X, n_permutations=99)
    >>> np.argwhere(result.p_value.values < 0.05).tolist()
    [[0, 10], [0, 11], [0, 12], [0, 13], [0, 14]]
    """
    whole_number("n_permutations", n_permutations)
    one_of("tail", tail, [0, 1, -1] if y is None else [0, 1])
    if threshold is not None:  # MNE's users write the threshold of the lower tail with its sign
        threshold = within("threshold", abs(threshold) if tail < 0 else threshold, 0)
    given = unwrap(X)
    unsorted = _unsorted_axes(given)
    given = given.sortby(list(unsorted)) if unsorted else given
    trials = read_trials(given, columns="time" if adjacency is None else "channel")
    if "electrode" in trials.coords and np.unique(np.asarray(trials.get("subject"))).size > 1:
        raise ValueError(
            "X stacks subjects, whose electrodes differ. Test each one's trials, as in "
            'X[X.subject == "A"], or use responsive or selective, which take a stack.'
        )
    trials = trials.unstacked()
    layout, rng = trials.layout, np.random.default_rng(random_state)
    labelled = trials.wrap(trials.values) if layout.labelled else xr.DataArray(trials.values)
    labelled = labelled.rename({labelled.dims[0]: "trial"})
    has_sites = layout.dims[0] == "channel"
    shape = layout.shape if has_sites else (1, *layout.shape)
    neighbours = _site_neighbours(adjacency, labelled, shape[0])
    values = trials.read().reshape(len(trials), shape[0], -1)
    used = trials.neural_mask()[0] if has_sites else np.ones(1, bool)
    if not used.all():
        values = np.where(used[:, None], values, np.nan)
    used = np.any(~find_absent(values.reshape(-1, *layout.shape), layout), axis=0).reshape(-1)

    statistic: OneSample | OneWay
    if y is None:
        units = independent_units(labelled)
        draws, n_units = draw_signs(units.max() + 1, n_permutations, rng), units.max() + 1
        statistic = OneSample(group_means(values, units))
        observed = (
            statistic(draws[:1]) / drift_factors(labelled, values.mean(axis=2), units)[:, None]
        )
        usual = stats.t.isf(0.05 if tail else 0.025, n_units - 1)
    else:
        labellings = Labellings.draw(labelled, read_labels(labelled, y), n_permutations, rng)
        draws, n_units, n_classes = labellings.labels, len(labellings.strata), len(labellings.names)
        means = labellings.means(values)
        statistic = OneWay(means, labellings.strata, equal_var is not False)
        if equal_var is None and statistic.noise_differs(draws[0]):
            statistic = OneWay(means, labellings.strata, equal_var=False)
        observed, tail = statistic(draws[:1]), 1
        freedom = n_units - n_classes if statistic.equal_var else 1e6
        usual = stats.f.isf(0.05, n_classes - 1, freedom)
    bar = float(usual if threshold is None else threshold)

    def clusters_of(maps: np.ndarray) -> Clusters:
        return find_clusters(maps.reshape(-1, *shape), bar, tail=tail, adjacency=neighbours)

    def largest(start: int) -> np.ndarray:
        return clusters_of(statistic(draws[start : start + step])).largest()

    step = max(_BATCH_VALUES // observed.size, 1)
    null = np.concatenate(thread_map(largest, range(1, len(draws), step), n_jobs))
    found = clusters_of(observed)
    ranks = np.argsort(np.argsort(-found.masses, kind="stable")) + 1
    variables = {
        "statistic": np.where(used[:, None], observed, np.nan),
        "cluster": found.paint(ranks),
        "p_value": found.paint(max_p_values(found.masses, null), fill=1),
    }
    return xr.Dataset(
        {name: (layout.dims, cells.reshape(layout.shape)) for name, cells in variables.items()},
        coords=layout.coords,
        attrs={"threshold": bar, "n_units": int(n_units), "n_permutations": n_permutations},
    ).sel(unsorted)


def _unsorted_axes(X: object) -> dict[str, np.ndarray]:
    """The labels of the frequencies and times whose neighbours do not stand side by side."""
    indexes = X.indexes if isinstance(X, xr.DataArray) else {}
    axes = {dim: indexes[dim] for dim in ("freq", "window", "time") if dim in indexes}
    return {
        dim: labels.to_numpy()
        for dim, labels in axes.items()
        if labels.dtype.kind in "iuf" and labels.is_unique and not labels.is_monotonic_increasing
    }


def _site_neighbours(
    adjacency: ArrayLike | sparse.sparray | float | None, trials: xr.DataArray, n_sites: int
) -> sparse.csr_array:
    if adjacency is None:
        return sparse.csr_array((n_sites, n_sites))
    if np.isscalar(adjacency):
        axes = [trials[name].values for name in "xyz" if name in trials.coords]
        if not axes or isinstance(adjacency, bool | str):
            raise ValueError(
                f"adjacency={adjacency!r} must be a matrix, or a distance if the channels have "
                "positions. Give those with as_trials(X, x=..., y=..., z=...)."
            )
        positions = np.column_stack([axis for axis in axes if np.isfinite(axis).any()] or axes)
        adjacency = np.linalg.norm(positions[:, None] - positions, axis=2) <= adjacency
    if np.shape(adjacency) != (n_sites, n_sites):
        raise ValueError(
            f"adjacency has the shape {np.shape(adjacency)}, but X has {n_sites} channels. Give "
            "the neighbours among the channels only; times and frequencies are joined anyway."
        )
    return sparse.csr_array(adjacency) != 0
