"""Compiled linear algebra, order statistics and changes of variables, free of any model."""
