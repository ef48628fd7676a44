"""What every other folder needs: errors, environment variables, the home directory and processes."""
