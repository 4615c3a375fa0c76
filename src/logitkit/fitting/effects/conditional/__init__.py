"""The likelihood of each set's events, given their number."""
