"""What shows a learner how the method works: gradient descent, the Gaussian model, learning curves and the tour."""
