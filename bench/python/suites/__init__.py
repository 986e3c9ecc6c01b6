"""The suites of bench/python/compare. Each has its defaults, measure() and versions()."""
