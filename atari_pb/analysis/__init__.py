"""From runs to statistics, tables and figures."""
