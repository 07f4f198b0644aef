"""Linear regression, with the evidence and the disparity applied to its residuals."""
