"""From a journal to the vendors: one supervised process per run and backend."""
