"""A model as a graph in a small, lasting vocabulary, with free sizes. Saving and ONNX start here."""
