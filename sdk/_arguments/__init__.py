"""The types of the arguments that handlers get."""
