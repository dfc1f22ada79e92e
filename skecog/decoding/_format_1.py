"""Turn the attributes that format 1 saved of a `SetDecoder` into the state of format 2."""

import numpy as np

from .._saving import State
from ._subjects import UNSEEN, Roster


def migrate(fitted: State) -> State:
    """The state apart from the network's weights and history."""
    path = fitted["linear_path_"]
    linear = {
        "subjects": [
            {
                "subject": subject,
                "log_priors": model["frequencies"],
                "views": _renamed(model["linear"]),
                "alone": {},
                "patterns": {},  # they need the training trials
            }
            for subject, model in path["subjects"].items()
        ],
        "temporal": _renamed(path["temporal"]),
        "stacking_weights": path["weights"],
        "transfer": None,
        "transfer_weight": 0.0,
    }
    return {
        "input": _input(fitted),
        "linear": linear if path["subjects"] else None,
        # The weight of the linear models is already in their coefficients.
        "blend": {s: (1.0, model["network_weight"]) for s, model in path["subjects"].items()},
        "network_input_shape": fitted["input_shape_"],
        "n_embedded": fitted["n_embedded_"],
    }


def _input(fitted: State) -> State:
    roster, tables = Roster(**fitted["roster_"]), _renamed(fitted["scaling_"]["tables"])
    sizes = tuple(size for size, _ in fitted["trial_axes_"])
    n_freqs = tables["offset"].shape[1]
    # The axes had no names, so they get those of a plain array.
    dims = [f"axis_{i}" for i in range(len(sizes) - 2)] + ["freq", "time"]
    dims = ["freq"] if sizes == (n_freqs,) and n_freqs > 1 else dims[len(dims) - len(sizes) :]
    labels = zip(dims, (at for _, at in fitted["trial_axes_"]), strict=True)
    rows = {UNSEEN: np.arange(1)} | {s: roster.numbers(s) for s in range(len(roster.subjects))}
    return {
        "classes": fitted["classes_"],
        "class_weight": fitted["class_weight_"],
        "log_priors": fitted["frequencies_"],
        "dims": ("channel", *dims),
        "sizes": (fitted["n_features_in_"], *sizes),
        "axis_labels": {dim: at for dim, at in labels if at is not None},
        "labelled": False,
        "feature_names": fitted.get("feature_names_in_"),
        "channel_shape": (n_freqs, int(np.prod(sizes)) // n_freqs),
        "subjects": roster.subjects,
        "electrodes": roster.electrodes,
        "unused": [],
        "positions": np.full((roster.n_electrodes, 3), np.nan),
        "statistics": tables,
        "whiteners": [_renamed(own) for own in fitted["scaling_"]["whiteners"]],
        "magnitudes": {s: _magnitude(tables, own) for s, own in rows.items()},
        "gain_correction": None,
        "size_weights": None,
        "usual_sizes": {},
        "training_stimuli": {},
    }


def _magnitude(tables: State, rows: np.ndarray) -> tuple[float, float]:
    """A range for a trial's root mean square. It is wide, since only the mean is known."""
    offset, gain = (tables[name][rows].astype(float) for name in ("offset", "gain"))
    spread = np.divide(1, gain, out=np.zeros_like(gain), where=gain > 0)
    size = float(np.sqrt(np.mean(offset**2 + spread**2)))
    return size / 100, size * 10


def _renamed(by_view: State) -> State:
    return {key.replace("local power", "local_power"): value for key, value in by_view.items()}
