"""What the families that recognise speech share."""
