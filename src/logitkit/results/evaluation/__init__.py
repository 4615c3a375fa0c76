"""How well a model predicts: metrics, calibration, held-out rows and cross-validation."""
