"""An encoder maps inputs and their lengths to states and their lengths."""
