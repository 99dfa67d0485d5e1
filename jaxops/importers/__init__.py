"""Opening the models that Paddle saves."""
