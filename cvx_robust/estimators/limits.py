"""The limits of floating point that the estimators allow for."""

LEAST_DIVISOR = 1e-300  # stands for 0, and its inverse is still finite
LEAST_SCALE = 1e-150  # stands for 0, and its square does not underflow
LEAST_FACTOR = 1e-100  # stands for 0 in a weight or a variance, which other factors will multiply
MOST_SCALES = 1e50  # a size over a scale, whose fourth power does not overflow
ROUNDING_MARGIN = 16  # times the typical rounding error, which no single row's exceeds
