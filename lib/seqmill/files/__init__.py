"""Reading, unpacking, fetching and writing files."""
