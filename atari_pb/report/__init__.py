"""Turning a study's runs into figures, tables and an HTML page."""
