"""Numbers that are functions of other numbers."""
