"""DSMixture's accuracy on real and simulated data, for doc/clustering.md."""

from functools import cache

import numpy as np
import pandas as pd
import real_sets
from report import main
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from speed import clusters

from skdsmle import BandwidthSearch, DSMixture, replicate
from skdsmle.mixture.labels import components


def agreement(data, model):
    if data.labels is None:
        return np.nan
    return adjusted_rand_score(data.labels, model.predict(data.X))


def measure(name):
    data = real_sets.load(name)
    chosen = DSMixture("auto").fit(data.train)
    row = {
        "k": chosen.n_components_,
        "ari": agreement(data, chosen),
        "score": data.held_out_score(components(chosen)),
    }
    if data.labels is not None:
        count = row["classes"] = len(set(data.labels))
        row["known"] = agreement(data, DSMixture(count).fit(data.train))
        row["peer_known"] = agreement(data, GaussianMixture(count, random_state=0).fit(data.train))
    return row


@cache
def listed():
    reference = real_sets.REFERENCE
    return reference.join(pd.DataFrame(map(measure, reference.index), index=reference.index))


def shown(number, form=".2f"):
    return "" if np.isnan(number) else f"{number:{form}}"


def tally(flags):
    return f"{flags.sum()} of {len(flags)}"


def totals():
    table = listed()
    for name, part in [("All", table), ("Odd rows", table[::2]), ("Even rows", table[1::2])]:
        yield {
            "Sets": name,
            "ARI": f"**{part.ari.mean():.3f}**",
            "Mclust's": f"{part.mclust_ari.mean():.3f}",
            "BIC loop's": f"{part.sklearn_ari.mean():.3f}",
            "0.2.0's": f"{part.v020_ari.mean():.3f}",
            "ARI, K known": f"**{part.known.mean():.3f}**",
            "`GaussianMixture`'s": f"{part.peer_known.mean():.3f}",
            "Score over Mclust's less 0.1": tally(part.score > part.mclust_score - 0.1),
            "Over 0.2.0's less 0.3": tally(part.score > part.v020_score - 0.3),
        }


def each_set():
    for row in listed().itertuples():
        yield {
            "Set": row.Index,
            "n x d": f"{row.n_train} x {row.n_columns}",
            "Classes": shown(row.classes, ".0f"),
            "Our K": row.k,
            "ARI": shown(row.ari),
            "Mclust's": shown(row.mclust_ari),
            "ARI, K known": shown(row.known),
            "Score less Mclust's": f"{row.score - row.mclust_score:+.2f}",
            "Less 0.2.0's": f"{row.score - row.v020_score:+.2f}",
        }


def other_sets():
    rows = []
    for name in real_sets.OTHERS.index:
        data = real_sets.load(name)
        fits = [GaussianMixture(count, random_state=0).fit(data.train) for count in range(1, 10)]
        peer, row = fits[np.argmin([fit.bic(data.train) for fit in fits])], measure(name)
        gain = row["score"] - data.held_out_score(components(peer))
        rows.append(row | {"peer": agreement(data, peer), "gain": gain})
    table = pd.DataFrame(rows)
    yield {
        "Sets": len(table),
        "ARI": f"**{table.ari.mean():.2f}**",
        "BIC loop's": f"{table.peer.mean():.2f}",
        "ARI, K known": f"**{table.known.mean():.2f}**",
        "`GaussianMixture`'s": f"{table.peer_known.mean():.2f}",
        "Score over the loop's less 0.1": tally(table.gain > -0.1),
    }


def one_normal():
    rng = np.random.default_rng(0)
    for n_rows in [50, 200]:
        row = {"n": n_rows}
        for n_columns in [1, 2, 3, 5, 10, 20]:
            samples = rng.normal(size=(20, n_rows, n_columns))
            samples = samples @ rng.normal(size=(20, n_columns, n_columns))
            row[f"d = {n_columns}"] = sum(
                DSMixture("auto").fit(X).n_components_ == 1 for X in samples
            )
        yield row


def many_rows():
    for n_rows, *design in [
        (5000, 1, 3, 3),
        (5000, 2, 5, 3),
        (5000, 5, 6, 3.5),
        (5000, 10, 4, 3),
        (5000, 20, 5, 4),
        (50_000, 8, 7, 3.5),
    ]:
        right, losses = 0, []
        for seed in range(4):
            X = clusters(n_rows, *design, seed=seed, typical=np.min)
            right += DSMixture("auto").fit(X).n_components_ == design[1]
            pure = DSMixture(design[1], h=0).fit(X)
            losses.append(pure.score(X) - DSMixture(design[1]).fit(X).score(X))
        yield {
            "n": f"{n_rows:,}",
            "d": design[0],
            "K": design[1],
            "True K, of 4": right,
            "Log-likelihood per row under `h=0`'s, at most": f"{max(losses):.4f}",
        }


def overlap():
    for weight, sd, gap in [(0.5, 1, 2.5), (0.25, 1, 2.5), (0.7, 2, 3.5)]:

        def sampler(rng, weight=weight, sd=sd, gap=gap):
            second = rng.random((200, 1)) > weight
            return rng.normal(gap * second, np.where(second, 1, sd))

        truth = {"weight[0]": weight, "mean[0, x0]": 0, "mean[1, x0]": gap}
        truth |= {"variance[0, x0]": sd**2, "variance[1, x0]": 1}
        study = replicate(
            {"ours": DSMixture(2)}, sampler, n_replications=300, truth=truth, verbose=False
        )
        coverage = study.summary().to_frame().loc["ours", "coverage"][list(truth)]
        yield {"Truth": f"{weight} N(0, {sd**2}) + {1 - weight:.2g} N({gap}, 1)"} | {
            f"`{name}`": f"{share:.2f}" for name, share in coverage.items()
        }


def tuning():
    reference, gains, n_edges = listed().query("n_columns <= 9 and n_train < 500"), [], 0
    for row in reference.itertuples():
        data, model = real_sets.load(row.Index), DSMixture(row.k)
        search = BandwidthSearch(model).fit(data.train)
        n_edges += search.best_index_ in {0, len(search.cv_results_["h"]) - 1}
        fits = [search.best_estimator_, model.fit(data.train)]
        gains.append(np.subtract(*[fit.score(data.X[data.n_train :]) for fit in fits]))
    yield {
        "Sets": len(gains),
        "Choices on an edge": n_edges,
        "Own h kept": np.sum(np.abs(gains) < 1e-4),
        "Least gain in score": f"{min(gains):+.3f}",
        "Greatest": f"{max(gains):+.3f}",
    }


if __name__ == "__main__":
    tables = [totals, each_set, other_sets, one_normal, many_rows, overlap, tuning]
    main("clustering.md", {table.__name__: table for table in tables})
