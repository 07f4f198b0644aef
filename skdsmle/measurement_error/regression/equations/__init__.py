"""Estimating equations that assume of y only its mean."""
