"""Simulation studies and the bootstrap, run through joblib."""

from skdsmle.simulation.replication import Replications, replicate
from skdsmle.simulation.resampling import Resamples, bootstrap

__all__ = ["Replications", "Resamples", "bootstrap", "replicate"]
