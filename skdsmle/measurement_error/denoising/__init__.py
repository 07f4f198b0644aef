"""The deconvolution's smooth G: its fit, its dependence on a row's sd, and its posteriors."""
