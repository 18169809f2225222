"""`erase`: finding a person's rows, removing them for good, and saying what is out of reach."""
