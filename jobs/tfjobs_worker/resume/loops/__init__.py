"""The script's own training loops as segments, which resume between two iterations."""
