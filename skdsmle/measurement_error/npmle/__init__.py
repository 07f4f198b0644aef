"""The maximiser over all distributions: its nodes, and the fit of its atoms."""
