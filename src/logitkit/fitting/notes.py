"""Sentences on what a reader should know of a fit's data."""


def data_notes(design, options, census, dropped):
    return []
