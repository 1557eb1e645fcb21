"""From a study's runs to its figures, its tables and its page."""
