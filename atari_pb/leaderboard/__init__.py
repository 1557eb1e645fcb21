"""Results as files that stand alone, and those of the baselines that come with the package."""
