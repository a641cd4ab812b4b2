"""From a config file to checked corpora, experiments and variants."""
