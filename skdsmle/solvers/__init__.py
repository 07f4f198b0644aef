"""Optimisers. They take arrays and functions, and know no estimator."""
