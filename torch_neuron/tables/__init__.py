"""From a file as people save it to a model that they can keep: reading, encoding and storing."""
