"""The hours, memory and disk that jobs take."""
