"""Follows a journal into any backend, in one supervised process for each run and backend."""
