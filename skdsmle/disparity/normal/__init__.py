"""The fit of a normal, in any number of columns."""
