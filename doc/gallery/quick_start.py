"""
Quick start
===========

Cluster Fisher's irises, choose the number of components, and read the standard errors.
"""

from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

from skdsmle import DSMixture

X, species = load_iris(return_X_y=True)

model = DSMixture(n_components=3).fit(X)
print(f"agreement with the species: {adjusted_rand_score(species, model.predict(X)):.2f}")

petals = DSMixture(n_components="auto").fit(X[:, 2:3])
print(f"\nThe evidence favours {petals.n_components_} groups of petal lengths.")
print(petals.summary())
