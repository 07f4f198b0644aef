"""Simulation studies and the bootstrap, run through joblib."""

from skdsmle.simulation.performance import Performance
from skdsmle.simulation.replication import Replications, replicate
from skdsmle.simulation.resampling import Resamples, bootstrap

__all__ = ["Performance", "Replications", "Resamples", "bootstrap", "replicate"]
