"""Errors and their words, compiling, threads and files."""
