"""All that reads what earlier releases stored in another form."""
