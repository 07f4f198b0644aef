"""Regression on true covariates: its data, its two estimators, and its predictions."""
