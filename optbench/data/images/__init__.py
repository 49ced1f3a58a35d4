"""Images and their augmentation."""
