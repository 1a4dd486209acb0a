"""The parts of the adjuster: class shares and smoothing."""
