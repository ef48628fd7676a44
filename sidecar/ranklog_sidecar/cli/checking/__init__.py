"""`doctor`, and the checks that it runs in processes of their own."""
