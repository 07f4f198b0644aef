"""Standard errors, and the table that shows them."""

from skdsmle.inference.summary import Summary

__all__ = ["Summary"]
