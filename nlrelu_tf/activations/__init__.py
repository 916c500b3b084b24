"""NLReLU, its rivals, and their replacement in a model."""
