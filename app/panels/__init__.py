"""The views of the playground itself: data, model and results, and the frame round them."""
