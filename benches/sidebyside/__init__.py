"""Transom beside its peers. `benches/run` starts this, in namespaces of its own."""
