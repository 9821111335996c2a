"""Marking: reading answer sheets, following the work on them, and naming its slips."""
