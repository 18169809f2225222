"""A judge corrected by people: prediction-powered inference from a labelled subset of its items."""
