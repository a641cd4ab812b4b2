"""The `model` section of each network. Planning reads these, so they import no torch."""
