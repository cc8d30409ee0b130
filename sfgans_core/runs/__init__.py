"""Run directories: their manifests, their locks and the stored generators."""
