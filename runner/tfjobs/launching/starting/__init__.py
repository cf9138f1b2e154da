"""What happens before an attempt starts: its folders, its mounts and its request."""
