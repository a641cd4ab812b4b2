"""Sound as models hear it: reading, features and augmentation."""
