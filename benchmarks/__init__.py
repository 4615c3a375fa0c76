"""logitkit against its peers, each at its best setting: `python -m benchmarks --help`."""
