"""Fitting Gaussian components to noisy points, for the deconvolution and the regressions."""
