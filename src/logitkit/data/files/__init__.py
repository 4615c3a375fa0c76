"""The formats of files, and where the table lies in each."""
