"""Any Keras model: finding its activations, copying, replacing, seeding and identity."""
