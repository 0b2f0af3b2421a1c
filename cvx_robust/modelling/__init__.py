"""Users' CVXPY models: as they were written, and read as sums of terms."""
