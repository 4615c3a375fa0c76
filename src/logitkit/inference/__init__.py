"""What the curvature says about a fit: rank, separation, covariance, profiles. It knows no names."""
