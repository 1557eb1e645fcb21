"""Drawing. Importing any of these modules loads matplotlib."""
