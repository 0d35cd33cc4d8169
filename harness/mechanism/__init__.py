"""Looking inside a model: what to measure, the statistics, and the figures. The probes themselves run in replicas."""
