"""The door for scikit-learn pipelines."""
