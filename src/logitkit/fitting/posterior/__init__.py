"""Smooths and priors. Both are a Gaussian penalty, and both give the posterior's mode and curvature."""
