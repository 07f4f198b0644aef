"""Densities and their parameters. They take arrays, and know no estimator."""
