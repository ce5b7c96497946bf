"""The labelling server: its routes, and the formats of its clients."""
