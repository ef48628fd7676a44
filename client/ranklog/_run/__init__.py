"""The handle that training code holds, and this process's part in a run, from `init()` to its exit."""
