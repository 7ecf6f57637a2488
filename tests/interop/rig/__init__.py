"""What the cases are built from: hosts, processes, peers and a gateway."""
