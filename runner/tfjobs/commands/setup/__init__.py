"""The commands for getting started."""
