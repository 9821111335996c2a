"""The model file, ONNX export, and the one safe way to write a file."""
