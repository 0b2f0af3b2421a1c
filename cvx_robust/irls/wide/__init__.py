"""Lassos and elastic nets with many columns, solved on a working set of them."""
