"""Problems on real data, whose columns are correlated, rare or repeated and whose classes nearly separate."""
