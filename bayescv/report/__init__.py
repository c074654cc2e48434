"""Displays of results: text, HTML and plots."""
