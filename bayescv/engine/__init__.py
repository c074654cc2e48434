"""The statistics: from a model that can be refitted to held-out scores with honest errors."""
