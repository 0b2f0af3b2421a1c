"""Absorbed effects: fits with an effect for each level of some factors, without dummies."""
