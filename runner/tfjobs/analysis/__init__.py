"""From results to a decision: the comparison table, the report and the TensorBoard export."""
