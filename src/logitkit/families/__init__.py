"""The kinds of model, a folder for each. `family.py` says what the rest of the package asks of one."""
