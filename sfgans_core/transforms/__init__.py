"""What a segmenter receives in place of the original features: encoders and augmentations."""
