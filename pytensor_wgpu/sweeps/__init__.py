"""Many runs from one file, on this machine or a cluster. The `sweep` command is the way in."""
