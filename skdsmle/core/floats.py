"""Limits of double precision."""

TINY = 1e-300  # added to what may be 0, so that a logarithm or a quotient stays finite
LARGEST_LOG = 700.0  # the exponentials of this and of its negative are ordinary numbers
