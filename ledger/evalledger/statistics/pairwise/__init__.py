"""Pairwise preferences: Bradley-Terry strengths, win rates and position bias."""
