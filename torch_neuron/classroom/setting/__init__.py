"""Setting work: variants of a problem, their question sheets and keys, and a Moodle quiz."""
