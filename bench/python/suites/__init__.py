"""The suites of bench/python/compare. Each has RANKS, SIZES, measure() and versions()."""
