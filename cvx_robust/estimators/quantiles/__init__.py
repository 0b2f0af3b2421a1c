"""Many regression quantiles at once: their fit, their result, and the test of equal slopes."""
