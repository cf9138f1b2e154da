"""What the worker measures of a trial's memory and time, each as a file of JSON lines."""
