"""Many ridges of two classes on one X, side by side, so that each read of X serves them all."""
