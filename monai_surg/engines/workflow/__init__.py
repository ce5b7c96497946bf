"""Settings, presets, and what ties a bundle's config to a run."""
