"""The ranklog daemon and command line. All is internal, but for the names in `backends.__all__`."""
