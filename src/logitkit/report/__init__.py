"""A fit for people to read: tables in several formats, and the HTML page."""
