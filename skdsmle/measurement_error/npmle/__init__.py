"""The deconvolution's numerics: its nodes, the fit of its atoms, and what they say of new rows."""
