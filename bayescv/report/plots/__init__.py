"""Pictures of results and comparisons. These modules load Matplotlib, but not pyplot."""
