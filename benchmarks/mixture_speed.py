"""Time large mixtures and the choice of K against their peers, for doc/benchmarks.md."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import real_sets
from report import main, timed
from scipy.fft import dctn
from scipy.stats import gmean
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.mixture import GaussianMixture
from speed import clusters

from skdsmle import DSMixture

N_HELD_OUT = 20_000
MOST_MCLUST_COLUMNS = 14  # past which one call can take minutes


def patches(n_rows, n_columns):
    """The lowest frequencies of a photograph's 8 x 8 patches."""
    grey = load_sample_image("china.jpg").mean(axis=2)
    squares = extract_patches_2d(grey, (8, 8), max_patches=n_rows, random_state=0)
    lowest = np.argsort(np.add.outer(range(8), range(8)).ravel(), kind="stable")[:n_columns]
    return dctn(squares, axes=(1, 2), norm="ortho").reshape(n_rows, -1)[:, lowest]


def diagonal_rows(designs):
    for name, n_rows, count in designs:
        size = n_rows + N_HELD_OUT
        data = patches(size, 39) if name == "Patches" else clusters(size, 39, count, 5)
        X, new = np.split(data, [n_rows])
        seconds, ours = timed(DSMixture(count, covariance_type="diag").fit, X)
        peer = GaussianMixture(count, covariance_type="diag", random_state=0)
        peer_seconds, _ = timed(peer.fit, X)
        yield {
            "Data": name,
            "n": f"{n_rows:,}",
            "K": count,
            "Ours, s": f"{seconds:.2f}",
            "Peer's iterations": peer.n_iter_,
            "Ratio": f"**{peer_seconds / seconds:.1f}**",
            "Our gain": f"{ours.score(new) - peer.score(new):+.3f}",
        }


def many_components():
    sizes = [(20_000, 64), (20_000, 256), (100_000, 64)]
    return diagonal_rows([(name, *size) for name in ["Clusters", "Patches"] for size in sizes])


def most_components():
    return diagonal_rows([("Clusters", 200_000, 512)])


def bic_loop(X):
    fits = [GaussianMixture(count, random_state=0).fit(X) for count in range(1, 10)]
    return min(fits, key=lambda fit: fit.bic(X))


def choosing():
    for n_rows, *design in [
        (30_000, 2, 4, 3.5),
        (30_000, 8, 4, 4),
        (30_000, 20, 5, 4),
        (100_000, 4, 6, 3.5),
        (100_000, 12, 5, 3),
        (500_000, 2, 3, 3),
    ]:
        X, new = np.split(clusters(n_rows + N_HELD_OUT, *design), [n_rows])
        (seconds, ours), (peer_seconds, peer) = timed(DSMixture("auto").fit, X), timed(bic_loop, X)
        yield {
            "n": f"{n_rows:,}",
            "d": design[0],
            "K": design[1],
            "Our K": ours.n_components_,
            "Peer's K": peer.n_components,
            "Ours, s": f"{seconds:.2f}",
            "Ratio": f"**{peer_seconds / seconds:.1f}**",
            "Our gain": f"{ours.score(new) - peer.score(new):+.1e}",
        }


def against_mclust():
    names = real_sets.REFERENCE.query(f"n_columns <= {MOST_MCLUST_COLUMNS}").index
    tables = [real_sets.load(name).train for name in names]
    ours = np.array([timed(DSMixture("auto").fit, X, budget=0.3)[0] for X in tables])
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / name for name in names]
        for path, X in zip(paths, tables, strict=True):
            np.savetxt(path, X)
        command = ["Rscript", Path(__file__).with_name("mclust.R"), *paths]
        output = subprocess.run(command, capture_output=True, check=True).stdout
    theirs = np.array(output.split(), dtype=float)
    yield {
        "Sets": len(names),
        "Ours, s in all": f"{ours.sum():.1f}",
        "Ratio of the totals": f"**{theirs.sum() / ours.sum():.1f}**",
        "Geometric mean ratio": f"{gmean(theirs / ours):.1f}",
        "Least and greatest": f"{min(theirs / ours):.1f}, {max(theirs / ours):.1f}",
    }


if __name__ == "__main__":
    tables = [many_components, most_components, choosing, against_mclust]
    main("benchmarks.md", {table.__name__: table for table in tables})
