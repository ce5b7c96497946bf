"""The labelling loop: the studies folder, choosing frames, and training in the background."""
