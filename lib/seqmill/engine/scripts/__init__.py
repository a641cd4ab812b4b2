"""The commands and functions of a user's `steps`: their code, placeholders and processes."""
