"""Trends and baselines of signals with spikes."""
