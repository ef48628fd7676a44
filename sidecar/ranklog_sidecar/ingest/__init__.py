"""From a writer's batch to committed rows and alerts."""
