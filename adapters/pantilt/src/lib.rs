//! What Transom's pan/tilt camera adapters share.
