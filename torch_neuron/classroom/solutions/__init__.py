"""Worked solutions: their wording, and the formats that they are printed in."""
