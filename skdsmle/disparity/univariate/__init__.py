"""The fit of any other family, in one column."""
