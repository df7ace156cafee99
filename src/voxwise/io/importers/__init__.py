"""Public data sets and hospital exports, each turned into a table of cases."""
