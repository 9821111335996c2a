"""A reader for each format other than delimited text. Each imports its library only when used."""
