"""The Triton backend: whole epochs in one launch, with the weights held on the chip."""
