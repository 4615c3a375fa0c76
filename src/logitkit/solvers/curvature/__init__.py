"""The Hessian, its factor, and the cheaper models that stand in for it."""
