"""The error model W = X + U: one small class for each source of error."""
