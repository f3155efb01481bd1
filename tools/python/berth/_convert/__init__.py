"""`berth import`: turns a model in another format into the folder that `berth.export` writes."""
