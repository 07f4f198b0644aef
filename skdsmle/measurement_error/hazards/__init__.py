"""Proportional hazards in true covariates."""
