"""Times every interface beside its fastest peer: `python -m experiments.benchmarks --help`."""
