"""The interior-point method, which solves any sum of terms by reweighted least squares."""
