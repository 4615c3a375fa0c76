"""What users keep: the model file, and pickles of every release."""
