"""The parts of the adjuster: class shares, class shifts and smoothing."""
