"""One file for each kind of pass. `compress.search.stages` puts them in order."""
