"""What every estimator stands on: its base class, its input, rows, threads and algebra."""
