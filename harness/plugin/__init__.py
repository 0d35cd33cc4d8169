"""The pytest plugin. `hooks` loads in every pytest run; the rest only once one of our fixtures is used."""
