"""Doubly-smoothed likelihoods: of the covariates alone, and of the covariates with y."""
