"""Source + likelihood + penalty: the value, gradient and curvature that solvers see."""
