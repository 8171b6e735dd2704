//! A seeded simulation of the layer and the guard.
