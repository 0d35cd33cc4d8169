"""Looking inside a model: the lens, ablation, patching and interventions, written once against Family."""
