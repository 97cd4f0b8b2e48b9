"""Who gets quota next, and at whose expense. Pure."""
