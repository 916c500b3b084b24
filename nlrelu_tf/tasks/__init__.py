"""What a model is asked to predict, and how that is scored."""
