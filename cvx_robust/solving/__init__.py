"""`solve` and `verify`, which bring the three parties together."""
