"""Rows that live outside this process's memory. Each backend's library is imported only when it is used."""
