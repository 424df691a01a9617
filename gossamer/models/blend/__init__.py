"""Other models, combined."""
